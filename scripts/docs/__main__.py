"""Write docs/api.md, the tables of docs/options.md and the README's table."""

from ..records import ROOT, fill_in
from .api_reference import PAGE, reference
from .headline import headline
from .option_tables import option_tables


def main() -> None:
    PAGE.write_text(reference(), encoding="utf-8")
    for name, content in option_tables().items():
        fill_in(ROOT / "docs" / "options.md", name, content)
    fill_in(ROOT / "README.md", "headline", headline())


if __name__ == "__main__":
    main()
