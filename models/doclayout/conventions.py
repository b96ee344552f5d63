"""The graph's interface, which is that of the script it replaces."""

PUBLISHED = "PaddlePaddle/PP-DocLayoutV3_safetensors"
INPUT = "pixel_values"  # (batch, 3, SIDE, SIDE), RGB in 0..1
LOGITS = "logits"  # (batch, queries, classes)
BOXES = "pred_boxes"  # (batch, queries, 4): centre and size, 0..1
ORDER = "order_logits"  # (batch, queries, queries): for i < j, that i is read before j
MASKS = "out_masks"  # (batch, queries, SIDE / 4, SIDE / 4), logits
SIDE = 800
SCORE_THRESHOLD = 0.5
LABELS_KEY = "enginesmith.labels"  # In the graph's metadata: the classes' names, as a JSON list
LABELS_ENDING = "_labels.txt"  # The same, one to a line, since an engine has no metadata
