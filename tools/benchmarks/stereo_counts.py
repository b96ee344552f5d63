"""What the FP16 stereo graphs write and move at 480x640, and the sizes of their files."""

from collections.abc import Iterator

from enginesmith.tests.stereo_reference import write_checkpoint
from enginesmith.tools.benchmarks.measuring import Row, enginesmith, scratch_folder, show


def rows() -> Iterator[Row]:
    with scratch_folder() as folder:
        # Seeded weights magnify each rounding, so the default limit would measure the seed.
        seeded = "--checkpoint", write_checkpoint("pruned", folder / "m.pth"), "--limit=mean_px=.25"
        for name, flags in {"pruned": seeded, "starter": ()}.items():
            report = enginesmith("export", "stereo", *flags, "-o", folder / f"{name}.onnx").report
            whole = report["tables"]["estimated_time_on_an_h100"][0]
            yield {
                "network": name,
                "launches": whole["launches"],
                "MB written": round(whole["written_bytes"] / 1e6),
                "MB moved": round(whole["moved_bytes"] / 1e6),
                "engine activations, MB": round(report["engine"]["activation_bytes"] / 1e6),
                "file, MB": f"{(folder / f'{name}_fp16.onnx').stat().st_size / 1e6:.1f}",
            }


if __name__ == "__main__":
    show(rows())
