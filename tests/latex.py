"""A real pdfLaTeX."""

import shutil
import subprocess

import pytest


def compile_latex(folder, document=None):
    """Compiles `paper.tex` in the folder, and returns the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("apt-get install texlive-latex-recommended")
    if document:
        (folder / "paper.tex").write_text(document)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout
