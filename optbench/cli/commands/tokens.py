"""Tokens are managed where the database is, so that the first one needs no other."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from optbench.store.database import Database

app = typer.Typer(help="Create, list and revoke tokens.", no_args_is_help=True)


@app.command()
def create(
    user: str,
    admin: Annotated[
        bool, typer.Option("--admin", help="It may delete anyone's jobs, drain and cap.")
    ] = False,
    code: Annotated[
        bool,
        typer.Option(
            "--code", help="It may send code with a job, which is a shell on the workers."
        ),
    ] = False,
) -> None:
    """Print a new token for USER. It cannot be shown again."""
    from optbench.store.accounts.users import create_token

    print(create_token(_database(), user, admin, code))


@app.command("list")
def list_() -> None:
    """Show each token's id, date and user."""
    from optbench.store.accounts.users import list_tokens

    for token in list_tokens(_database()):
        role = "  admin" * token.is_admin + "  code" * token.may_send_code
        print(f"{token.id}  {token.created_at:%Y-%m-%d}  {token.user}{role}")


@app.command()
def revoke(token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Make the token with this id useless, at once."""
    from optbench.store.accounts.users import revoke_token

    revoke_token(_database(), token_id)


def _database() -> "Database":
    from optbench.settings import read_settings
    from optbench.store.schema import open_database

    return open_database(read_settings())
