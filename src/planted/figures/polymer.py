"""The planted polymer's figures: the line, then the tree, then what lies beyond both."""

from planted.core.report import Section
from planted.figures import polymer_line, polymer_outlook, polymer_tree


def sections(quick: bool) -> list[Section]:
    """Compute every figure. `quick` takes fewer samples and shorter walks."""
    return [
        *polymer_line.sections(quick),
        *polymer_tree.sections(quick),
        *polymer_outlook.sections(quick),
    ]
