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
from .workspace import Workspace


class _OwnKernel(AsyncKernelManager):
    """Starts this interpreter, whatever the user's own ``python3`` kernel points to."""

    variables: dict[str, str]

    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        # Without capture, progress bars reach the terminal and stay out of the report.
        options["extra_arguments"] += [
            "--IPKernelApp.capture_fd_output=False",
            "--log-level=CRITICAL",
        ]
        await super().start_kernel(env=os.environ | {HEADLESS: "1"} | self.variables, **options)


def run_notebook(
    name: str, parameters: dict[str, Any], variables: dict[str, str] | None = None
) -> Path:
    """Check the parameters, run a bundled notebook and return the path of its ``report.html``.

    ``variables`` are added to the kernel's environment.
    """
    notebook = Notebook(name)
    checked = notebook.check(parameters)
    workspace = Workspace(checked.output_dir)
    workspace.claim()
    try:
        if not (checked.output_dir / RECORD).exists():
            for report in set(REPORTS).difference(workspace.placing()):
                refuse_foreign(checked.output_dir / report)
        given = checked.model_dump(mode="json", include={*parameters, "output_dir"})
        executed = _execute(notebook, given, variables or {})
        with atomic_path(checked.output_dir / "report.ipynb") as partial:
            nbformat.write(executed, partial)
        page = write_report(executed, checked.output_dir / "report.html")
        workspace.clear()
        return page
    finally:
        workspace.clear("staging")
        workspace.release()


def _execute(
    notebook: Notebook, parameters: dict[str, Any], variables: dict[str, str]
) -> nbformat.NotebookNode:
    try:
        executed = papermill.execute_notebook(
            nbformat.read(notebook.path, 4),
            None,
            parameters,
            progress_bar=False,
            kernel_manager_class=type("Kernel", (_OwnKernel,), {"variables": variables}),
        )
    except papermill.PapermillExecutionError as error:
        for kind in (InputError, OSError):  # A full disk is an OSError.
            if error.ename == kind.__name__:
                raise kind(error.evalue) from None
        raise
    executed.metadata.papermill.input_path = notebook.path.name
    return executed
