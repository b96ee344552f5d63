"""Whether a result has moved past its task's limit, by code that shares none with the gates."""

import numpy as np

from enginesmith.common.base.arrays import Arrays


def relative(wanted: Arrays, found: Arrays) -> bool:
    return any(np.linalg.norm(found[n] - a) > 0.01 * np.linalg.norm(a) for n, a in wanted.items())


def detections(wanted: Arrays, found: Arrays) -> bool:
    """The boxes, or the scores, by more than a hundredth of their own size."""
    parts = np.s_[:, :4], np.s_[:, 4:]
    return any(relative(*({"": s["output"][part]} for s in (wanted, found))) for part in parts)


def disparity(wanted: Arrays, found: Arrays) -> bool:
    pixels = np.abs(found["disparity"] - wanted["disparity"])
    return bool(pixels.mean() > 0.15 or (pixels > 1).mean() > 0.005)


def gaussians(wanted: Arrays, found: Arrays) -> bool:
    places, scales, _, colours, opacities = (np.abs(found[n] - a)[0] for n, a in wanted.items())
    true_places, true_scales, *_ = (array[0] for array in wanted.values())
    moved = np.linalg.norm(places, axis=1) / np.linalg.norm(true_places, axis=1)
    shares = moved, (scales / true_scales).max(axis=1)
    is_far = any((share > 0.01).mean() > 0.01 or share.max() > 0.25 for share in shares)
    return bool(is_far or colours.max() > 0.02 or opacities.max() > 0.02)


def regions(wanted: Arrays, found: Arrays) -> bool:
    """Some region on either side has none of its class and score within 4 px on the other.

    Of those under the usual threshold, a tenth have to.
    """

    def listed(outputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        centres, sizes = np.split(800 * outputs["pred_boxes"][0], 2, axis=1)
        scores = np.exp(-np.logaddexp(0, -outputs["logits"][0]))
        return scores, np.hstack([centres - sizes / 2, centres + sizes / 2])

    for ours, theirs in ((wanted, found), (found, wanted)):
        (scores, boxes), (other_scores, other_boxes) = listed(ours), listed(theirs)
        faint = []
        for row, box in zip(scores, boxes, strict=True):
            is_near = np.abs(other_boxes - box).max(axis=1) <= 4
            is_alike = np.abs(other_scores[:, row.argmax()] - row.max()) <= 0.1
            if row.max() >= 0.5 and not (is_near & is_alike).any():
                return True
            faint.append(row.max() >= 0.2 and not (is_near & is_alike).any())
        if np.mean(faint) > 0.1:
            return True
    return False


def classes(wanted: Arrays, found: Arrays) -> bool:
    return bool(np.mean(wanted["classes"].argmax(1) != found["classes"].argmax(1)) > 0.2)
