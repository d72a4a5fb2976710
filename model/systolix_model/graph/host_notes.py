"""Notes that tell the user which nodes run on the host CPU instead of the core, and why.

The number and length of the notes are bounded, whatever the network's size.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ..ops import HostNode
from ..support.errors import format_names
from ..support.names import abbreviate_names
from .network import Network

_NODES_PREFIX, _REASON_PREFIX, _MAC_FRACTION_PREFIX = (
    "On the host, in float: ",
    "Why: ",
    "The core runs ",
)
_MAX_REASONS = 6
_MAX_NAME_LENGTH, _MAX_LIST_LENGTH = 24, 56
"""These keep a note within 100 columns, including its prefix and the terminal's."""


def replace_host_notes(notes: Iterable[str], network: Network) -> tuple[str, ...]:
    """Return `notes` with new host notes for `network`, replacing any from a saved model."""
    updated_notes = list(
        dict.fromkeys(
            note
            for note in notes
            if not note.startswith((_NODES_PREFIX, _REASON_PREFIX, _MAC_FRACTION_PREFIX))
        )
    )
    by_reason = defaultdict(list)
    for node in network.host_nodes:
        by_reason[node.reason].append(node)
    groups = sorted(by_reason.values(), key=len, reverse=True)
    for nodes in groups[:_MAX_REASONS]:
        updated_notes.append(f"{_NODES_PREFIX}{_format_nodes(nodes)}.")
        if nodes[0].reason:
            updated_notes.append(f"{_REASON_PREFIX}{nodes[0].reason}.")
    if remaining_count := sum(map(len, groups[_MAX_REASONS:])):
        updated_notes.append(f"{_NODES_PREFIX}{remaining_count:,} more, for other reasons.")
    if groups:
        updated_notes.append(f"{_MAC_FRACTION_PREFIX}{format_core_mac_fraction(network)}.")
    return tuple(updated_notes)


def format_kind_counts(kinds: Iterable[str]) -> str:
    """Return counts in descending order, such as `12 Sigmoid, 3 Concat`."""
    return format_names([f"{count:,} {kind}" for kind, count in Counter(kinds).most_common()])


def format_core_mac_fraction(network: Network) -> str:
    """The percentage is rounded down, so 100% means that the core runs every MAC."""
    fraction = network.core_mac_fraction
    return "no MACs" if fraction is None else f"{int(1000 * fraction) / 10:g}% of the MACs"


def _format_nodes(nodes: Sequence[HostNode]) -> str:
    counts = Counter(node.operator for node in nodes)
    abbreviations = abbreviate_names([*counts, nodes[0].name], _MAX_NAME_LENGTH)
    first_name, operator = abbreviations[nodes[0].name], abbreviations[nodes[0].operator]
    if len(nodes) == 1:
        return f"{first_name} ({operator})"
    if len(counts) == 1:
        return f"{len(nodes):,} {operator} nodes, such as {first_name}"
    text, remaining_count = "", len(nodes)
    for operator, count in counts.most_common():
        extended_text = f"{text}, {count:,} {abbreviations[operator]}".removeprefix(", ")
        if len(extended_text) > _MAX_LIST_LENGTH:
            return f"{text} and {remaining_count:,} more"
        text, remaining_count = extended_text, remaining_count - count
    return text
