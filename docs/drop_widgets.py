"""Remove the state of unseen progress bars from notebooks: python docs/drop_widgets.py FILE ..."""

import sys

import nbformat

if __name__ == "__main__":
    for path in sys.argv[1:]:
        notebook = nbformat.read(path, as_version=4)
        if notebook.metadata.pop("widgets", None):
            nbformat.write(notebook, path)
