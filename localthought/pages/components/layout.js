// Lays out any method's nodes, using only `parents`, `round` and `kind`. Returns rows, each an array of columns.
// A column holds one node and, if its row has several columns, that node's chain of single children.
function computeLayout(nodes) {
  const childCounts = new Map(nodes.map((node) => [node.id, 0]));
  for (const id of nodes.flatMap((node) => node.parents)) childCounts.set(id, childCounts.get(id) + 1);
  const rows = [];
  const columnsByNodeId = new Map();
  for (const node of nodes) {
    const parentColumns = node.parents.map((id) => columnsByNodeId.get(id)).filter(Boolean);
    let column = parentColumns[0];
    const extendsColumn =
      parentColumns.length === 1 &&
      childCounts.get(node.parents[0]) === 1 &&
      rows[column.depth].length > 1 &&
      column.nodes[0].round === node.round &&
      !["answer", "integration"].includes(node.kind);
    if (!extendsColumn) {
      const maxParentDepth = parentColumns.reduce((maxDepth, { depth }) => Math.max(maxDepth, depth), -1);
      column = { depth: node.kind === "answer" ? rows.length : maxParentDepth + 1, nodes: [] };
      (rows[column.depth] ??= []).push(column);
    }
    column.nodes.push(node);
    columnsByNodeId.set(node.id, column);
  }
  return rows;
}
