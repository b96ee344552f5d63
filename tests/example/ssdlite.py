"""torchvision's SSDLite, from photos to a list of objects."""

import torch
from torch import Tensor, nn
from torchvision.models.detection import (
    SSDLite320_MobileNet_V3_Large_Weights,
    ssdlite320_mobilenet_v3_large,
)
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD

import enginesmith


class Detector(nn.Module):
    def __init__(self, ssd: SSD) -> None:
        super().__init__()
        self.ssd, self.nms = ssd, enginesmith.Nms(conf=0.3, iou=0.55, max_det=100)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = list(self.ssd.backbone(images).values())
        head = self.ssd.head(features)
        (anchors,) = self.ssd.anchor_generator(ImageList(images, [(320, 320)]), features)
        boxes = self.ssd.box_coder.decode_single(head["bbox_regression"][0], anchors)
        scores = head["cls_logits"].softmax(dim=2)[:, :, 1:]  # The first class is the background.
        return self.nms(torch.clamp(boxes[None], 0, 320), scores)


def recipe() -> enginesmith.Recipe:
    weights = SSDLite320_MobileNet_V3_Large_Weights.DEFAULT
    return enginesmith.Recipe(
        "ssdlite",
        Detector(ssdlite320_mobilenet_v3_large(weights=weights)),
        preprocessing=enginesmith.Preprocessing(
            "stretch", 320, 320, antialias=False, mean=[0.5], std=[0.5]
        ),
        task=enginesmith.Detection(weights.meta["categories"][1:]),
    )
