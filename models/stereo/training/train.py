"""Trains the starter stereo model on procedural scenes."""

import argparse
import dataclasses
import pickle
import sys
import time
from pathlib import Path

import torch

from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.base.paths import enter_users_folder
from enginesmith.common.delivery.staging import staged
from enginesmith.models.stereo.checkpoint.stored import Checkpoint, save_checkpoint
from enginesmith.models.stereo.conventions import STRIDE
from enginesmith.models.stereo.training.starter import LARGEST_MAX_DISP, SETTINGS, starter_network
from enginesmith.models.stereo.training.trainer import Schedule, Trainer


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="train", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, default="out/stereo/starter.safetensors", help="the weights")
    add("--steps", type=int, default=12_000, help="length of the whole schedule")
    add("--batch", type=int, default=16, help="scenes per step")
    add("--height", type=int, default=256, help="of a scene")
    add("--width", type=int, default=512, help="of a scene")
    add("--max-disp", type=int, default=LARGEST_MAX_DISP, help="the widest range trained on")
    add("--compile", action="store_true", help="render far faster; needs a C++ compiler")
    add("--learning-rate", type=float, default=2e-3, help="at its peak")
    add("--seed", type=int, default=0, help="of the first weights and of the scenes")
    add("--save-every", type=int, default=1000, help="steps between validations")
    add("--stop-after", type=float, default="inf", metavar="SECONDS", help="save and stop early")
    add("--resume", action="store_true", help="go on from the state saved beside the weights")
    args = parser.parse_args(argv)
    if min(args.steps, args.batch, args.save_every, args.height, args.width) < 1:
        parser.error("--steps, --batch, --save-every, --height and --width must be positive")
    if args.height % STRIDE or args.width % STRIDE:
        parser.error(f"--height and --width must be multiples of {STRIDE}")
    if not STRIDE <= args.max_disp <= LARGEST_MAX_DISP:
        parser.error(f"--max-disp must be between {STRIDE} and {LARGEST_MAX_DISP}")
    if args.output.suffix != ".safetensors":
        parser.error("--output must end in .safetensors")
    return args


def _train(args: argparse.Namespace) -> None:
    deadline = time.monotonic() + args.stop_after
    schedule = Schedule(**{f.name: getattr(args, f.name) for f in dataclasses.fields(Schedule)})
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # Subnormal gradients slow a CPU several times over.
    torch.manual_seed(schedule.seed)
    trainer = Trainer(starter_network(), schedule, device)
    state = args.output.with_suffix(".state")
    if args.resume:
        try:
            trainer.restore(torch.load(state, map_location=device, weights_only=True))
        except (OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise InputError(f"Cannot resume from {state}: {error}") from error
    print(f"Training on {device} from step {trainer.steps_done}.", file=sys.stderr)

    with staged(state.parent) as staging:
        late = False
        while trainer.steps_done < schedule.steps and not late:
            loss = trainer.step()
            done, late = trainer.steps_done, time.monotonic() > deadline
            if late or done == schedule.steps or done % args.save_every == 0:
                error_px = trainer.validate()
                print(f"step {done}: loss {loss:.3f}, validation error {error_px:.3f} px")
                save_checkpoint(Checkpoint(trainer.network, SETTINGS), args.output)
                torch.save(trainer.state(), staging.folder / state.name)
                staging.publish([state.name])


def main(argv: list[str]) -> int:
    enter_users_folder()
    try:
        _train(_parse(argv))
    except EnginesmithError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
