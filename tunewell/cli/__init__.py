"""The `tunewell` command. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import sys
import warnings

import typer

from tunewell.cli import databases, generation, jobs, models, programs, records, services, tokens
from tunewell.cli.termination import unwinding_on_signals
from tunewell.cli.usage import Commands, without_passwords
from tunewell.compiler.errors import Error
from tunewell.compiler.system.garbage import collecting_rarely

app = typer.Typer(
    cls=Commands,
    help="Tune, compile and run ONNX models on this CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(models.tune, models.compile, programs.run, programs.bench, programs.export),
    *(generation.generate, databases.targets, jobs.submit, services.serve, services.worker),
):
    app.command()(_command)

_db = typer.Typer(help="Look after a database.", no_args_is_help=True)
_db.command("upgrade")(databases.upgrade)
_db.command("stats")(databases.stats)
_db.command("export")(records.export)
_db.command("import")(records.merge)
_db.command("prune")(records.prune)
_db.command("withdraw")(records.withdraw)
app.add_typer(_db, name="db")

_token = typer.Typer(help="Say who may use a service.", no_args_is_help=True)
_token.command("create")(tokens.create)
_token.command("list")(tokens.show)
_token.command("revoke")(tokens.revoke)
app.add_typer(_token, name="token")


@app.callback()
def _before_command(context: typer.Context) -> None:
    # A handler would have to wait for a program's run to end. Services have handlers of their own.
    if context.invoked_subcommand not in ("run", "bench", "serve", "worker"):
        context.with_resource(unwinding_on_signals())


def main() -> None:
    atexit.register(gc.freeze)
    with warnings.catch_warnings(), collecting_rarely():
        warnings.showwarning = _show_warning
        try:
            app(prog_name="tunewell")
        except Error as error:
            print(f"error: {without_passwords(str(error))}", file=sys.stderr)
            sys.exit(2)


def _show_warning(message: Warning | str, *source: object, **details: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
