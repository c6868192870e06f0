"""Prints the table of operators from the registry: python tools/operators.py > docs/operators.md"""

from collections import defaultdict

import onnx

import syclone


def by_domain(names: set[str]) -> dict[str, str]:
    groups = defaultdict(list)
    for name in sorted(names):
        domain, _, operator = name.rpartition(".")
        groups[domain or "ai.onnx"].append(operator)
    return {domain: ", ".join(operators) for domain, operators in groups.items()}


def main() -> None:
    ours = set(syclone.supported_operators())
    standard = {f"{s.domain}.{s.name}".removeprefix(".") for s in onnx.defs.get_all_schemas()}
    supported, refused = by_domain(ours), by_domain(standard - ours)
    print(
        "# Operators\n\n`tools/operators.py` generates this page. "
        "Every device runs all that is supported, with the host's help for text and images."
    )
    print("[Models](models.md) has the limits of single operators.\n")
    print("| domain | supported | refused |\n|---|---|---|")
    for domain in sorted({*supported, *refused}):
        print(f"| `{domain}` | {supported.get(domain, '')} | {refused.get(domain, '')} |")


if __name__ == "__main__":
    main()
