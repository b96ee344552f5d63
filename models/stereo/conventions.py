"""What consumers of the graph, such as Isaac ROS, rely on."""

INPUTS = ("left_image", "right_image")
OUTPUT = "disparity"
# The coarsest level of the hourglass: height, width and disparity range are multiples of it.
STRIDE = 32
# ImageNet's statistics on the 0..255 scale, in RGB order.
PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_DEVIATION = (58.395, 57.12, 57.375)
