from .dgcnn import DGCNN as DGCNN
from .pointconv import PointConv as PointConv
from .pointnet import PointNet as PointNet
