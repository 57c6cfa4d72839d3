from .checkpoints.loading import load_classifier as load_classifier
from .classifier import DGCNNClassifier as DGCNNClassifier
from .classifier import PointCloudClassifier as PointCloudClassifier
from .classifier import PointConvClassifier as PointConvClassifier
from .classifier import PointNetClassifier as PointNetClassifier
from .detector import PillarDetector as PillarDetector
from .recipe import Recipe as Recipe
