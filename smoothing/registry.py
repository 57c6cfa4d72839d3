"""Smoothing algorithms by name: ours, and the three that the paper compares it with."""

from smoothing.curvature import CurvatureFlow
from smoothing.flow import Flow
from smoothing.meshed import MeshFlow
from smoothing.quadric import QuadricFlow
from smoothing.taubin import TaubinFlow

FLOWS: dict[str, Flow] = {
    "curvature": CurvatureFlow(),
    "taubin": TaubinFlow(),
    "mesh": MeshFlow(),
    "quadric": QuadricFlow(),
}
