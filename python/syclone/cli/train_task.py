"""Opening the data of the `train` command, and fitting the model to it."""

import json
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

import syclone
from syclone import Chats, Error, Graph, ImageFolder, Texts, heads
from syclone.data.chats import chat_columns
from syclone.data.opening import Data, is_image_folder
from syclone.data.tables import is_table, read_table
from syclone.generation.folder import Folder, open_companions, open_folder

#: Learning rates. AdamW moves every weight by about that much a step, which at the first of these
#: soon erases what a model has learnt.
_USUAL_RATE, _FOR_ADAPTERS, _FOR_VISION, _FOR_LANGUAGE = 1e-3, 5e-4, 3e-5, 5e-5

#: Flags that only one kind of data, or only adapters, can follow.
_IMAGE_FLAGS = "random_crop random_flip image_channels".split()
_TEXT_FLAGS = "text_column label_column max_length".split()
_LORA_FLAGS = "lora_targets lora_alpha adapters".split()


@dataclass
class Task:
    """What is trained, and on what."""

    model: Path | Graph
    folder: Folder
    data: Data
    classes: list[str] | None = None  #: The names of the model's scores.
    rate: float = _USUAL_RATE
    notes: list[str] = field(default_factory=list)

    @property
    def images(self) -> ImageFolder | None:
        return self.data if isinstance(self.data, ImageFolder) else None


def _refuse(options: Namespace, flags: list[str], needed: str) -> None:
    for flag in flags:
        if (value := getattr(options, flag)) is not None and value is not False:
            raise Error(f"--{flag.replace('_', '-')} needs {needed}")


def _open_table(folder: Folder, options: Namespace) -> Texts | Chats:
    table = read_table(options.data)
    if chat_columns(table) and not (
        options.text_column or options.label_column or table.find("label")
    ):
        return Chats(table, folder, max_length=options.max_length)
    return Texts(
        table,
        folder,
        text_column=options.text_column,
        label_column=options.label_column,
        max_length=options.max_length,
    )


def _open_images(graph: Graph, folder: Folder, options: Namespace) -> ImageFolder:
    if len(graph.inputs) != 1 or options.loss in (info.name for info in graph.outputs):
        raise syclone.InputError(
            f"'{options.data}' has no .npy files, and images need a model of one input and labels"
        )
    return ImageFolder(
        options.data,
        graph.inputs[0],
        size=options.image_size,
        mean=options.image_mean,
        std=options.image_std,
        pixel_range=options.image_range,
        preprocessor=folder,
        channels=options.image_channels,
        random_crop=options.random_crop,
        random_flip=options.random_flip,
    )


def _stated_classes(folder: Folder, count: int | None) -> list[str]:
    """The names in config.json, if it has one for each of so many scores."""
    names = folder.config("config.json").get("id2label")
    if not isinstance(names, dict) or names.keys() != set(map(str, range(count or 0))):
        return []
    return [str(names[str(number)]) for number in range(len(names))]


def _count_scores(graph: Graph, output: str | None) -> int | None:
    """A classifier that does not end in a linear layer still tells it by its shape."""
    count = heads.class_count(graph, output)
    shape = next(x.shape for x in graph.outputs if output in (None, x.name))
    return count or (shape[1] if len(shape) == 2 and isinstance(shape[1], int) else None)


def _fit_head(task: Task, graph: Graph, data: ImageFolder | Texts, options: Namespace) -> None:
    """A last layer that is kept also keeps the numbers of the classes that it knows."""
    names, count = data.classes, _count_scores(graph, options.prediction)
    own = heads.class_names(graph) or []
    known = own if len(own) == count else _stated_classes(task.folder, count)
    # A few of ImageNet's names are other classes all the same.
    is_known = set(names) <= set(known) and (known is own or options.head == "keep")
    if options.head != "new" and (is_known or set(names) == set(known)):
        task.data, task.classes = data.with_classes(known), known
    elif options.head == "keep" or (options.head == "auto" and count == len(names)):
        task.data = data = data.for_classes(count) if isinstance(data, Texts) else data
        task.classes = data.classes
    else:
        if len(names) < 2:
            raise syclone.InputError(f"'{options.data}' has only the class {names[0]!r}")
        try:
            task.model = syclone.with_head(
                graph, names, output=options.prediction, seed=options.seed
            )
        except syclone.ModelError as error:
            raise syclone.ModelError(f"{error}. With --head keep, the last layer stays") from None
        task.classes, options.prediction = names, None
        if options.trainable:  # Left as it was drawn, it would be of no use.
            options.trainable.append(f"{task.model.metadata[heads.HEAD]}.*")
        task.notes.append(f"the model gets a new last layer, for {len(names)} classes")
        return
    if task.classes != own and count in (None, len(task.classes)):
        task.model = graph.with_metadata({heads.CLASSES: json.dumps(task.classes)})


def _open_model(options: Namespace) -> tuple[Path, Folder]:
    path, folder = open_folder(options.model)
    if options.preprocessor == "none":
        return path, Folder("--preprocessor none")
    if options.preprocessor:
        # That file describes the export, and no other source has it right.
        export = {name: x for name, x in folder.paths.items() if name == "genai_config.json"}
        source = open_companions(options.preprocessor)
        folder = Folder(source.name, {**source.paths, **export})
    return path, folder


def _usual_rate(task: Task, options: Namespace) -> float:
    if options.optimizer == "sgd":
        return _USUAL_RATE
    if options.lora:
        return _FOR_ADAPTERS
    if isinstance(task.data, Texts | Chats):
        return _FOR_LANGUAGE
    if task.images and (
        task.images.preparation.resized or heads.HEAD in Graph(task.model).metadata
    ):
        return _FOR_VISION
    return _USUAL_RATE


def open_task(options: Namespace) -> Task:
    path, folder = _open_model(options)
    has_images, has_texts = is_image_folder(options.data), is_table(options.data)
    if not has_images:
        _refuse(options, _IMAGE_FLAGS, "a folder of images")
    if not has_texts:
        _refuse(options, _TEXT_FLAGS, "a table of texts or chats")
    if not options.lora:
        _refuse(options, _LORA_FLAGS, "--lora")

    task = Task(path, folder, options.data)
    if has_texts:
        task.data = _open_table(folder, options)
    elif has_images:
        task.model = Graph(path)
        task.data = images = _open_images(task.model, folder, options)
        if images.preparation.resized:
            task.notes.append(f"images are prepared as the files in {folder.name} say")
        elif not (options.image_mean or options.image_std or options.preprocessor):
            task.notes.append("no file says how to normalise images: see --preprocessor")
    if isinstance(task.data, ImageFolder | Texts) and options.loss == "cross_entropy":
        _fit_head(task, Graph(task.model), task.data, options)
    elif options.head == "new":
        raise Error("--head new needs images or texts with classes, and the loss cross_entropy")
    if options.lora:
        task.model = syclone.lora(
            task.model,
            options.lora,
            options.lora_targets,
            alpha=options.lora_alpha,
            seed=options.seed,
        )
    task.rate = _usual_rate(task, options)
    return task
