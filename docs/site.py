"""Hooks of MkDocs. They add the project's top pages to the site, and give each example a page with its script."""

import ast
import re
from pathlib import Path

from mkdocs.structure.files import File

DOCS = Path(__file__).parent
TOP_PAGES = {"README.md": "index.md", **{name: name for name in ("INSTALL.md", "CHANGELOG.md", "DEVELOPERS.md")}}


def example_page(script):
    source = script.read_text(encoding="utf-8")
    text = ast.get_docstring(ast.parse(source))
    code = source.split('"""', 2)[2].strip()
    title, _, rest = text.partition("\n")
    picture = "" if script.stem == "common" else f"![{title}]({script.stem}.png)"
    return f"# {title.rstrip('.')}\n{rest}\n\n{picture}\n\n```python\n{code}\n```\n"


def on_files(files, config):
    for name, place in TOP_PAGES.items():
        text = (DOCS.parent / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, place, content=text))
    for script in sorted(DOCS.glob("examples/*.py")):
        files.append(File.generated(config, f"examples/{script.stem}.md", content=example_page(script)))
    return files


def on_page_markdown(markdown, page, **_):
    """The links are written for a reader of the Markdown files."""
    markdown = re.sub(r"\]\(((?:examples/)?\w+)\.py\)", r"](\1.md)", markdown)
    return re.sub(r"\]\(\.\./([A-Z]+\.md)", lambda link: f"]({TOP_PAGES[link[1]]}", markdown)
