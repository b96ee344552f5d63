"""The graph's interface, which is that of the script it replaces."""

IMAGE = "image"  # (1, 3, SIDE, SIDE), RGB in 0..1
FACTOR = "disparity_factor"  # (1,): the focal length over the photo's width
POSITIONS = "mean_vectors_3d_positions"  # (1, N, 3); x and y span -z..z whatever the camera
SCALES = "singular_values_scales"  # (1, N, 3)
ROTATIONS = "quaternions_rotations"  # (1, N, 4), w first, of unit length
COLOURS = "colors_rgb_linear"  # (1, N, 3)
OPACITIES = "opacities_alpha_channel"  # (1, N)
OUTPUTS = (POSITIONS, SCALES, ROTATIONS, COLOURS, OPACITIES)
SIDE = 1536  # The trimmed tiles meet at no other size.
CELLS = SIDE // 2  # A Gaussian's index is (layer * CELLS + row) * CELLS + column.
PUBLISHED = "https://ml-site.cdn-apple.com/models/sharp/sharp_2572gikvuh.pt"
