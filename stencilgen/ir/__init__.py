"""The Iteration/Expression tree (IET): its nodes, analyses, printer and interpreter."""
