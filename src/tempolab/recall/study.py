"""The public facade of the recall study: it computes, saves and renders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tempolab.recall.computation import StudyComputation
from tempolab.recall.outputs import MODEL_FILE, check_inputs_preserved, save_model, save_tables
from tempolab.recall.result import RecallResult
from tempolab.recall.tables import find_table_files
from tempolab.records.figures import SavedFigure
from tempolab.reports.recall.summary import print_preview, print_summary


class Study(StudyComputation):
    """A recall study with its output files and its report. The arguments are `StudyComputation`'s."""

    def run(
        self, directory: Path, config: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Path]]:
        """Computes the result, saves it with its report, and prints its summary.

        Arguments:
            directory: The output directory.
            config: The settings to show in the report and to record in model.json.

        Returns:
            The entries of result.json, and the figure paths by name.
        """
        self.check_output_directory(directory)
        result = self.compute_result()
        figures = self.save_result(result, directory, config)
        print_summary(result)
        return result.to_dict(), {name: figure.path for name, figure in figures.items()}

    def show_matches(self) -> None:
        """Prints the account of the videos and trials that `run` would use. It runs no network."""
        print_preview(self.create_preview())
        self.check_responses()

    def save_result(
        self, result: RecallResult, output_directory: Path, config: Mapping[str, Any] | None = None
    ) -> dict[str, SavedFigure]:
        """Writes the tables, model.json and the report of `result`. Returns the figures by name."""
        from tempolab.reports.recall.run import write_report  # A dry run does not import matplotlib.

        self.check_output_directory(output_directory)
        save_tables(output_directory, result)
        if not self._reads_model_from(output_directory):
            save_model(output_directory, result, config or {})
        return write_report(output_directory, config or {}, result)

    def check_output_directory(self, output_directory: Path) -> None:
        """Raises a UserError if an output would overwrite one of the study's inputs."""
        tables = list(self.source.input_tables)
        if not isinstance(self.table, pd.DataFrame) and self.table:
            tables.append(self.table)
        input_paths = [path for table in tables for path in find_table_files(table)]
        if self.fitted and self.fitted.path and not self._reads_model_from(output_directory):
            input_paths.append(self.fitted.path)
        check_inputs_preserved(output_directory, input_paths)

    def _reads_model_from(self, output_directory: Path) -> bool:
        model_path = self.fitted.path if self.fitted else None
        return model_path is not None and model_path.resolve() == (output_directory / MODEL_FILE).resolve()
