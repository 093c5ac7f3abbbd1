"""Every operation. Each has a table of the same name in instances/."""

from codegen.operations.attention import ATTENTION

OPERATIONS = (ATTENTION,)
