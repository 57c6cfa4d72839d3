from .curvature import CurvatureFlow as CurvatureFlow
from .flow import Flow as Flow
from .mask import apply_mask as apply_mask
from .metrics import distribution_similarity as distribution_similarity
from .metrics import min_max_ratio as min_max_ratio
from .pyramid import build_pyramid as build_pyramid
