"""Removal tests, robustness and training influence, as figures and report sections."""

from saliency_reports.diagnostics.sections import Section, build_comparison_sections, build_sections

__all__ = ["Section", "build_comparison_sections", "build_sections"]
