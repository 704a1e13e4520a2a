"""The conversion steps: validate the metadata, write an unquantized GGUF file, and quantize it."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import gguf

from localthought.catalog import selection
from localthought.catalog.conversion.architecture import Architecture, UnsupportedModelError
from localthought.catalog.conversion.quantize import quantize_model
from localthought.catalog.conversion.tokenizer import read_tokenizer
from localthought.catalog.model_files import read_json
from localthought.catalog.names import LARGE_MODEL_QUANTIZATION
from localthought.errors import ModelError
from localthought.progress import Reporter
lazy from localthought.catalog.conversion.weights import write_weights

METADATA_FILE_NAMES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_MAX_TINY_PARAMETERS, _MIN_LARGE_PARAMETERS = 1e9, 3e9
# Upper bounds: the mixed quantizations store some matrices with more bits than their names suggest.
_WEIGHT_BITS = {"Q4_0": 5.5, "Q4_K_M": 6.5, "Q5_K_M": 7, "Q6_K": 8.5, "Q8_0": 8.6, "F16": 16.1, "BF16": 16.1}


class Converter:
    """The constructor reads only METADATA_FILE_NAMES, and raises ModelError for an unsupported checkpoint."""

    def __init__(self, directory: Path, name: str) -> None:
        self._name = name
        config = read_json(directory / "config.json")
        with self._translate_errors():
            try:
                self._architecture = Architecture.from_config(config)
                self._tokenizer = read_tokenizer(directory, config, self._architecture.vocab_size)
            except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
                raise UnsupportedModelError(f"its config or tokenizer is incomplete ({error!r})") from error

    @property
    def default_quantization(self) -> str:
        """At 4 bits, a small model loses much accuracy and saves little memory, so only large ones use it."""
        parameter_count = self._architecture.parameter_count
        if parameter_count < _MAX_TINY_PARAMETERS:
            return selection.select_tiny_model_quantization()
        return LARGE_MODEL_QUANTIZATION if parameter_count >= _MIN_LARGE_PARAMETERS else "Q8_0"

    def estimate_disk_bytes(self, weight_bytes: int, quantization: str) -> int:
        """Return the space required besides the checkpoint: the unquantized and the quantized GGUF file."""
        return weight_bytes + round(self._architecture.parameter_count * _WEIGHT_BITS[quantization] / 8)

    def convert_weights(
        self, shards: Sequence[Path], quantization: str, staging_dir: Path, reporter: Reporter
    ) -> Path:
        """Return the path of the quantized GGUF file, inside `staging_dir`."""
        # One directory per attempt: the quantizer subprocess of a killed run may still be writing.
        for stale_dir in staging_dir.glob("attempt-*"):
            shutil.rmtree(stale_dir, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="attempt-", dir=staging_dir) as attempt_dir:
            input_path, output_path = Path(attempt_dir, "input.gguf"), Path(attempt_dir, "quantized.gguf")
            self.write_unquantized_gguf(shards, input_path, reporter)
            with reporter.track_progress(f"Quantizing to {quantization}", None, "bytes") as advance:
                quantize_model(input_path, output_path, quantization, advance)
            return output_path.replace(staging_dir / output_path.name)

    def write_unquantized_gguf(self, shards: Sequence[Path], output_path: Path, reporter: Reporter) -> None:
        tensor_count = len(self._architecture.list_tensors())
        with (
            self._translate_errors(),
            closing(gguf.GGUFWriter(output_path, self._architecture.name)) as writer,
            reporter.track_progress("Converting to GGUF", tensor_count, "tensors") as advance,
        ):
            writer.add_name(Path(self._name).name.encode(errors="replace").decode())
            self._architecture.write_metadata(writer)
            self._tokenizer.write_metadata(writer, self._architecture.vocab_size)
            write_weights(writer, self._architecture, shards, advance)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedModelError as error:
            raise ModelError(
                f"{self._name} cannot be converted: {error}. Use a GGUF file of this model instead, "
                "by its path or as OWNER/REPO:FILE.gguf."
            ) from error
