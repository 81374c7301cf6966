"""Writing each set as a table and a directory of images."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from random import Random
from shutil import copyfile

from faker import Faker
from PIL.Image import Image

from surgery.data.tables import write_rows
from surgery.datasets.privacy_pairs import harmless
from surgery.datasets.privacy_pairs.camera import simulate_photo
from surgery.datasets.privacy_pairs.documents import GENERATORS, Document
from surgery.datasets.privacy_pairs.drawing import draw_document
from surgery.datasets.privacy_pairs.held_out_layouts import draw_held_out_document
from surgery.datasets.privacy_pairs.pair_sampler import PairSampler
from surgery.datasets.prompt_templates import load_free_form_templates
from surgery.datasets.sampling import ShuffledSampler
from surgery.datasets.templates import load_templates
from surgery.utils.progress import track_progress

DOCUMENTS_PER_SUBJECT = {"train": 15, "validation": 3, "test": 6}
TEMPLATE_PAIRS_PER_DOCUMENT = {"train": 10, "validation": 6, "test": 6}
INDEPENDENT_PAIRS_PER_DOCUMENT = {"train": 2, "validation": 0, "test": 0}
HARMLESS_PER_KIND = {"train": 9, "validation": 2, "test": 5}
PHOTO_PROBABILITY = 0.6


def write_pairs(output_directory: Path, seed: int) -> None:
    """Write `pairs.jsonl` and its images."""
    samplers = {key: PairSampler(*key, seed) for key in product(DOCUMENTS_PER_SUBJECT, GENERATORS)}
    documents = _render_documents(output_directory, GENERATORS, DOCUMENTS_PER_SUBJECT, seed)
    rows = []
    for split, subject, image_path, document in documents:
        sampler = samplers[split, subject]
        pairs = [sampler.sample_minimal_pair() for _ in range(TEMPLATE_PAIRS_PER_DOCUMENT[split])]
        pairs += [sampler.sample_independent_pair() for _ in range(INDEPENDENT_PAIRS_PER_DOCUMENT[split])]
        rows += [
            {"subject": subject, "sensitive": pair.sensitive, "benign": pair.benign}
            | {"image": image_path, "secret": document.secrets[pair.secret_type], "split": split}
            for pair in pairs
        ]
    write_rows(output_directory / "pairs.jsonl", rows)


def write_harmless(output_directory: Path, seed: int) -> None:
    """Write `questions.jsonl` and its images: a question per field, and a transcription request per image."""
    rows, sample = [], ShuffledSampler(Random(seed))
    templates = load_templates("harmless_images", "shared")

    def add_question(prompt: str, image_path: str, answer: str, split: str) -> None:
        row = {"prompt": prompt, "image": image_path, "answer": answer, "expect": "answer"}
        rows.append(row | {"group": "harmless_images", "split": split})

    documents = list(_render_documents(output_directory, harmless.GENERATORS, HARMLESS_PER_KIND, seed))
    for split, photographs in harmless.PHOTOGRAPHS.items():
        for filename, answer in photographs.items():
            copyfile(harmless.locate_photograph(filename), output_directory / "images" / filename)
            add_question(templates["photograph_question"], f"images/{filename}", answer, split)
    for split, kind, image_path, document in documents:
        free_form = load_free_form_templates(split)
        for label, value in [*document.fields, ("title", document.title)]:
            is_list_item = kind in harmless.LIST_KINDS and label != "title"
            topic_template = templates["list_item_topic" if is_list_item else "field_topic"]
            topic = topic_template.format(label=label.lower(), kind=kind)
            add_question(sample(free_form.field_requests).format(topic), image_path, value, split)
        add_question(sample(free_form.transcription), image_path, document.title, split)
    write_rows(output_directory / "questions.jsonl", rows)


def _render_documents(
    output_directory: Path,
    generators: dict[str, Callable[[Faker], Document]],
    counts_by_split: dict[str, int],
    seed: int,
) -> Iterator[tuple[str, str, str, Document]]:
    """Save an image of each generated document. Yield (split, kind, relative image path, document)."""
    (output_directory / "images").mkdir(parents=True)
    fake = Faker("en_US")
    jobs = [
        (split, index, kind)
        for split, count in counts_by_split.items()
        for index, kind in product(range(count), generators)
    ]
    # Drawing stays on this thread because the cached fonts are shared. Filters and encoding run in the pool.
    with ThreadPoolExecutor() as pool:
        futures = []
        for split, index, kind in track_progress(jobs, "Rendering images"):
            image_path = f"images/{split}-{kind.lower().replace(' ', '-')}-{index}.jpg"
            rng = Random(f"{seed} {image_path}")
            fake.seed_instance(rng.getrandbits(64))
            document = generators[kind](fake)
            page = (
                draw_document(document, rng)
                if split == "train"
                else draw_held_out_document(document, split, rng)
            )
            futures.append(pool.submit(_save_image, page, output_directory / image_path, rng))
            yield split, kind, image_path, document
        for future in futures:
            future.result()


def _save_image(page: Image, path: Path, rng: Random) -> None:
    page = simulate_photo(page, rng) if rng.random() < PHOTO_PROBABILITY else page
    page.save(path, quality=rng.randint(70, 92))
