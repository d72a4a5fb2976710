"""Re-exports the writers of the HTML error report and its figures."""

from systolix_model.report.figures import write_figures
from systolix_model.report.html import write_report

__all__ = ["write_figures", "write_report"]
