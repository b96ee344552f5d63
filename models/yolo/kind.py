"""What `load`, `check` and `eval` need to know of a YOLO model."""

from enginesmith.models.pipeline.vision.kind import vision_kind

KIND = vision_kind("yolo")
