from .augmentation import Augmentation as Augmentation
from .base import ShapeDataModule as ShapeDataModule
from .from_settings import datamodule_from_settings as datamodule_from_settings
from .generated import GeneratedShapes as GeneratedShapes
from .modelnet40 import ModelNet40 as ModelNet40
from .shape_recipes import DECIDING_PARTS as DECIDING_PARTS
from .shape_recipes import PART_NAMES as PART_NAMES
from .shape_set import ShapeSet as ShapeSet
