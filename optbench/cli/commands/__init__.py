"""The commands, as Typer reads them. Each leaves its work to the modules above."""
