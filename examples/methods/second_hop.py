"""Ask what the first passages leave open, search for that, and answer from both searches."""

from localthought.methods import Inquiry, Node, Query, answer, together

REQUEST = "Question: {question}\n\nWhat does this passage leave open? Ask one short question."


async def method(inquiry: Inquiry) -> Node:
    first = inquiry.search_for_question()

    async def follow_up(passage):
        node = inquiry.trace.add("thought", [inquiry.root], round=1)
        fitted = inquiry.read(node, [passage], lambda some: inquiry.prompt(some, REQUEST), reply_tokens=32)
        await inquiry.write(node, inquiry.prompt(fitted, REQUEST), max_tokens=32, stop=["\n"])
        return node

    thoughts = await together(follow_up(passage) for passage in first[:2])
    results = inquiry.search([Query(inquiry.query, node.text) for node in thoughts])
    evidence = {hit.id: hit for hits in [first, *results] for hit in hits}
    joined = inquiry.trace.add("integration", thoughts or [inquiry.root], round=1)
    return await answer(inquiry, joined, list(evidence.values()))
