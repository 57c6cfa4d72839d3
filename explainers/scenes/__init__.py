"""Detections and scene regions: many objects of one scan, explained in shared forward passes."""
