"""Running a notebook with papermill, and leaving its report."""

import os
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from .errors import InputError
from .files import atomic_path
from .notebook_files import Notebook
from .progress import HEADLESS
from .report import write_report
from .runs import RECORD, REPORTS, refuse_foreign


class _OwnKernel(AsyncKernelManager):
    """Starts this interpreter, whatever the user's own ``python3`` kernel points to."""

    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        # Without capture, progress bars reach the terminal and stay out of the report.
        options["extra_arguments"] += [
            "--IPKernelApp.capture_fd_output=False",
            "--log-level=CRITICAL",
        ]
        await super().start_kernel(env=os.environ | {HEADLESS: "1"}, **options)


def run_notebook(name: str, parameters: dict[str, Any]) -> Path:
    """Check the parameters, run a bundled notebook and return the path of its ``report.html``."""
    notebook = Notebook(name)
    checked = notebook.check(parameters)
    if not (checked.output_dir / RECORD).exists():
        for report in REPORTS:
            refuse_foreign(checked.output_dir / report)
    try:
        executed = papermill.execute_notebook(
            nbformat.read(notebook.path, 4),
            None,
            checked.model_dump(mode="json", include={*parameters, "output_dir"}),
            progress_bar=False,
            kernel_manager_class=_OwnKernel,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(error.evalue) from None
        raise
    executed.metadata.papermill.input_path = notebook.path.name
    with atomic_path(checked.output_dir / "report.ipynb") as partial:
        nbformat.write(executed, partial)
    return write_report(executed, checked.output_dir / "report.html")
