"""The parts of one kernel's source, parsed once and translated for each set of types."""

from collections.abc import Iterable, Mapping

from fusile._base.dtypes import DType, bool_
from fusile._base.errors import error
from fusile._kernels.c.statements import Translator
from fusile._kernels.c.syntax import Parser, Tree
from fusile._kernels.c.tokens import Preprocessor, Token
from fusile._kernels.errors import Position


class Source:
    def __init__(self, kernel: str, letters: Iterable[str], preamble: str) -> None:
        self.kernel = kernel
        self._preprocessor, self._parser = (
            Preprocessor(kernel, self._holds),
            Parser(kernel, letters),
        )
        tokens = self._tokens("preamble", preamble)
        self._preamble = self._parser.parse(tokens, after=";") if tokens else None

    def _tokens(self, part: str, text: str) -> list[Token]:
        if not isinstance(text, str):
            message = f"the {part} must be a string, got {type(text).__name__}"
            raise error(TypeError, self.kernel, message)
        return self._preprocessor.tokens(part, text)

    def statements(self, part: str, text: str) -> list[Tree]:
        """The last `;` is optional."""
        tokens = self._tokens(part, text)
        if not tokens:
            return []
        return self._parser.parse(tokens, "void f ( ) {", "; }").children[0]["body"].children

    def expression(self, part: str, text: str) -> Tree:
        tokens = self._tokens(part, text)
        while tokens and tokens[-1].text == ";":
            tokens.pop()
        if not tokens:
            raise Position(part, text, 0).error(self.kernel, "an expression is needed")
        return self._parsed(tokens)

    def _parsed(self, tokens: list[Token]) -> Tree:
        tree = self._parser.parse(tokens, "void f ( ) { return 0 , (", ") ; }")
        return tree.children[0]["body"].children[0].children[0]["right"]

    def _holds(self, tokens: list[Token]) -> bool:
        translator = Translator(self.kernel)
        return bool(tokens and translator.value(self._parsed(tokens), bool_).constant)

    def translator(self, letters: Mapping[str, DType]) -> Translator:
        """It has read the preamble, and has a scope of its own for the kernel's parameters."""
        translator = Translator(self.kernel)
        translator.names.update(letters)
        if self._preamble:
            translator.preamble(self._preamble)
        translator.names = translator.names.new_child()
        return translator
