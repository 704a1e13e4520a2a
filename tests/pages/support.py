def get_node_rects(page):
    """Return the bounding rectangle of each card, keyed by node id."""
    to_entry = "node => [Number(node.dataset.node), node.getBoundingClientRect().toJSON()]"
    return dict(page.eval_on_selector_all(".node", f"nodes => nodes.map({to_entry})"))


def get_normalized_text(locator):
    return " ".join(locator.inner_text().split())


def wait_for_render(page):
    page.evaluate("() => new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def get_edge_endpoints(page):
    """Return [start x, start y, end x, end y] for each edge, in viewport coordinates."""
    wait_for_render(page)
    return page.eval_on_selector_all(
        ".tree path",
        """paths => paths.map(path => [0, path.getTotalLength()].flatMap(length => {
            const [point, bounds] = [path.getPointAtLength(length), path.parentNode.getBoundingClientRect()];
            return [point.x + bounds.x, point.y + bounds.y];
        }))""",
    )
