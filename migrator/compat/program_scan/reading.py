"""The preprocessor's directives.

General preprocessors need one answer to every #if. This one guesses at whatever depends on the
driver, and says which other guesses there are.
"""

from collections.abc import Iterator

from crane.migrator.compat.program_scan.expressions import evaluate
from crane.migrator.compat.program_scan.macros import Macros, Tokens
from crane.migrator.compat.program_scan.program import Program
from crane.migrator.compat.program_scan.text import Piece, is_word

Branch = tuple[int, bool]  # where a condition is among the pieces, and its outcome


class Reading:
    """One run of the preprocessor, which guesses at each condition that is up to the driver."""

    def __init__(self, program: Program, guesses: dict[str, bool], seen: set[Branch]) -> None:
        self.program = program
        self.macros = Macros()
        self.guesses = dict(guesses)
        self.guessed: list[tuple[Branch, str]] = []
        self.guessed_before_error: int | None = None
        self._seen = seen
        self._tokens_read = len(program.pieces)

    @property
    def effort(self) -> int:
        return self._tokens_read + self.macros.tokens_made

    def code(self) -> Iterator[list[str]]:
        """The tokens of the branches taken. Directives are obeyed as they are passed."""
        active = True
        groups: list[tuple[bool, bool]] = []  # whether active outside, and a branch is still due
        for index, piece in enumerate(self.program.pieces):
            keyword = piece.keyword
            if keyword in ("if", "ifdef", "ifndef"):
                outside, active = active, active and self._holds(index, piece)
                groups.append((outside, outside and not active))
            elif keyword in ("elif", "elifdef", "elifndef", "else") and groups:
                outside, due = groups.pop()
                active = due and (keyword == "else" or self._holds(index, piece))
                groups.append((outside, due and not active))
            elif keyword == "endif" and groups:
                active, _ = groups.pop()
            elif not active:
                continue
            elif keyword == "define":
                macro = self.program.definitions[piece.text]
                self.macros.defined[macro.name] = macro
            elif keyword == "undef":
                self.macros.defined.pop(piece.text.strip(), None)
            elif keyword == "error" and self.guessed_before_error is None:
                self.guessed_before_error = len(self.guessed)
            elif keyword is None and piece.tokens:
                self._tokens_read += len(piece.tokens)
                yield piece.tokens

    def _holds(self, index: int, piece: Piece) -> bool:
        keyword, tokens = piece.keyword or "", piece.tokens
        if keyword.endswith("def"):
            tokens = ["!"] * keyword.endswith("ndef") + ["defined", *tokens[:1]]
        expression = list(self._resolve(tokens))
        try:
            stack = expression[::-1]
            if (value := evaluate(stack)) is not None and not stack:
                return bool(value)
        except (IndexError, ValueError, ZeroDivisionError):
            pass

        # Within one reading, #ifdef X and #ifndef X must not agree.
        negated = len(expression) == 2 and expression[0] == "!"
        question = " ".join(expression[negated:])
        outcome = self.guesses.setdefault(question, ((index, True) in self._seen) == negated)
        self.guessed.append(((index, outcome != negated), question))
        return outcome != negated

    def _resolve(self, tokens: list[str]) -> Iterator[str]:
        """A condition in which only the driver's macros are still names."""
        stream = Tokens(self.macros, iter([tokens]))
        while token := stream.take():
            if token == "defined":
                if (token := stream.take_raw()) == "(":
                    token = stream.take_raw()
                    stream.take_raw()
                if token in self.macros.defined:
                    token = "1"
            elif token == "true":
                token = "1"
            yield "0" if is_word(token) and not self.program.driver_may_define(token) else token

    def alternatives(self) -> Iterator[tuple[Branch, dict[str, bool]]]:
        """For each branch not taken, the guesses that lead there."""
        earlier: dict[str, bool] = {}
        for (index, outcome), question in self.guessed:
            yield (index, not outcome), earlier | {question: not self.guesses[question]}
            earlier[question] = self.guesses[question]
