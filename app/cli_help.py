"""`--help` in the user's words. Typer's own cuts summaries off, and shows the names of Python types."""

import re
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperOption


class PlainCommand(TyperCommand):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.short_help = re.split(r"(?<=\.)\s", self.help or "")[0]  # one that is given is wrapped, not cut
        self._arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        for each in self.params:
            each.metavar = each.metavar or each.opts[0].lstrip("-").replace("-", "_").upper()

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) if each.required else f"[{each.metavar}]" for each in self._arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(each.metavar, each.help) for each in self._arguments if each.help]
        records = (each.get_help_record(ctx) for each in self.get_params(ctx) if isinstance(each, TyperOption))
        options = [(name, text.replace("x>=", "at least ")) for name, text in filter(None, records)]
        for title, rows in (("Arguments", arguments), ("Options", options)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
