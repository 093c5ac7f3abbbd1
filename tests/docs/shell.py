"""Splits a shell block into its simple commands."""

import re
import shlex
from itertools import dropwhile

SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
SEPARATORS = {"&&", "||", "|", ";", "&"}
REDIRECTIONS = {">", ">>", "<", ">&"}


def commands(code):
    """Lists of words, without variables in front, redirections and comments."""
    code = code.replace("\\\n", " ")
    lines = [*SUBSTITUTION.findall(code), *SUBSTITUTION.sub("$OUTPUT", code).splitlines()]
    found = (without_variables(words) for line in lines for words in split_line(line))
    return [words for words in found if words]


def split_line(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in lexer:
        if word in SEPARATORS:
            yield words
            words = []
        elif word in REDIRECTIONS:
            next(lexer)
        else:
            words.append(word)
    yield words


def without_variables(words):
    return list(dropwhile(re.compile(r"sudo$|\w+=").match, words))


def values_of(words, *options):
    """What follows each of these options, as the next word or after an equals sign."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, equals, value = word.partition("=")
        if option in options:
            yield value if equals else following


def python_program(words):
    """The module or script that a command gives to Python, and then its arguments; or None."""
    program = words[0].rpartition("/")[2]
    if program in ("python", "python3"):
        return words[2:] if words[1] == "-m" else words[1:]
    if program == "torchrun" or program.endswith(".py"):
        own = list(dropwhile(lambda word: word != "-m" and not word.endswith(".py"), words))
        return own[1:] if own[0] == "-m" else own
    return None
