"""How to give a stereo export to Isaac ROS's `isaac_ros_dnn_stereo_decoder`.

Its sizes default to 960 by 576, and it does not check them. Given no engine, or told to update
one, it builds its own from the graph: weakly typed and with TF32, so not the one that was verified.
"""

import shlex

from enginesmith.models.stereo.settings import StereoSettings


def isaac_ros_lines(settings: StereoSettings, graph: str) -> list[str]:
    if settings.uint8 or settings.camera or settings.batch > 1:
        return ["Isaac ROS feeds one normalised pair, so leave out --uint8, --camera and --batch."]
    engine = shlex.quote(graph.rpartition(".")[0] + ".isaac.engine")
    return [
        "For Isaac ROS, in this folder and with its own TensorRT; image_* are your camera's sizes:",
        f"  trtexec --onnx={shlex.quote(graph)} --saveEngine={engine} --stronglyTyped --noTF32",
        "  ros2 launch isaac_ros_dnn_stereo_decoder isaac_ros_dnn_stereo_pipeline.launch.py "
        f'engine_file_path:="$PWD"/{engine} force_engine_update:=false '
        f"model_input_width:={settings.width} model_input_height:={settings.height} "
        f"image_width:={settings.width} image_height:={settings.height}",
    ]
