"""Write docs/api.md and the README's table."""

from ..records import ROOT, fill_in
from .api_reference import PAGE, reference
from .headline import headline


def main() -> None:
    PAGE.write_text(reference(), encoding="utf-8")
    fill_in(ROOT / "README.md", "headline", headline())


if __name__ == "__main__":
    main()
