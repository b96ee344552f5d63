"""What `load`, `check` and `eval` need to know of a user's vision model."""

from enginesmith.models.pipeline.vision.kind import vision_kind

KIND = vision_kind("vision")
