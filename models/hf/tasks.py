"""What a model is asked to do, and which of transformers' classes does it."""

from dataclasses import dataclass
from typing import Any, Literal

from enginesmith.common.base.errors import InputError

Kind = Literal[
    "vectors", "label", "token labels", "span", "next token", "boxes", "map", "generation"
]
WITH_PAST, SENTENCES = "-with-past", "sentence-similarity"
EMBEDDING = "sentence_embedding"


@dataclass(frozen=True)
class Task:
    name: str
    auto_class: str
    kind: Kind  # What its outputs are, which decides how they are judged and shown

    @property
    def is_ctc(self) -> bool:
        return self.auto_class == "AutoModelForCTC"


# Heads come before bare models, so that a checkpoint's own class is found first.
_TASKS = (
    Task("text-classification", "AutoModelForSequenceClassification", "label"),
    Task("token-classification", "AutoModelForTokenClassification", "token labels"),
    Task("question-answering", "AutoModelForQuestionAnswering", "span"),
    Task("text2text-generation", "AutoModelForSeq2SeqLM", "next token"),
    Task("fill-mask", "AutoModelForMaskedLM", "token labels"),
    Task("automatic-speech-recognition", "AutoModelForSpeechSeq2Seq", "next token"),
    Task("automatic-speech-recognition", "AutoModelForCTC", "token labels"),
    Task("text-generation", "AutoModelForCausalLM", "next token"),
    Task("audio-classification", "AutoModelForAudioClassification", "label"),
    Task("image-classification", "AutoModelForImageClassification", "label"),
    Task("object-detection", "AutoModelForObjectDetection", "boxes"),
    Task("image-segmentation", "AutoModelForSemanticSegmentation", "map"),
    Task("depth-estimation", "AutoModelForDepthEstimation", "map"),
    Task("image-to-text", "AutoModelForImageTextToText", "next token"),
    # Of an encoder-decoder model, this class is the encoder.
    Task("feature-extraction", "AutoModelForTextEncoding", "vectors"),
    Task("feature-extraction", "AutoModel", "vectors"),
)
# These are never the default, which stays what earlier releases chose.
_ASKED_FOR = (
    *(
        Task(t.name + WITH_PAST, t.auto_class, "generation")
        for t in _TASKS
        if t.kind == "next token"
    ),
    *(Task(SENTENCES, t.auto_class, "vectors") for t in _TASKS if t.kind == "vectors"),
)
_ALIASES = {
    "image-feature-extraction": "feature-extraction",
    "image-text-to-text": "image-to-text",
    "semantic-segmentation": "image-segmentation",
    "sentiment-analysis": "text-classification",
    "summarization": "text2text-generation",
    "translation": "text2text-generation",
    "zero-shot-classification": "text-classification",
}


def choose_task(config: Any, asked: str | None, source: str) -> Task:
    """The task asked for, or else the one that the checkpoint was saved for."""
    classes = {
        task: names for task in (*_TASKS, *_ASKED_FOR) if (names := _class_names(task, config))
    }
    if asked is not None:
        plain = asked.removesuffix(WITH_PAST)
        wanted = _ALIASES.get(plain, plain) + asked[len(plain) :]
        if task := next((task for task in classes if task.name == wanted), None):
            return task
        has = ", ".join(sorted({task.name for task in classes})) or "none"
        raise InputError(f"{source} has no task {asked!r}. Its tasks are: {has}.")
    saved = set(config.architectures or ())
    if config.model_type == "timm_wrapper" and config.num_labels and not saved:
        saved = {"TimmWrapperForImageClassification"}  # timm's own files name no class.
    own = [task for task, names in classes.items() if saved & names]
    bare = [task for task in classes if task.kind == "vectors"]
    if not own and not bare:
        raise InputError(f"No task is known for {source}, a {config.model_type} model.")
    return (own or bare)[0]


def task_named(auto_class: str) -> Task:
    return next(task for task in _TASKS if task.auto_class == auto_class)


def _class_names(task: Task, config: Any) -> set[str]:
    import transformers

    if remote := getattr(config, "auto_map", {}).get(task.auto_class):
        return {remote.rpartition(".")[2]}
    mapping = getattr(transformers, task.auto_class)._model_mapping
    if type(config) not in mapping:
        return set()
    found = mapping[type(config)]
    return {cls.__name__ for cls in (found if isinstance(found, tuple | list) else [found])}
