import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import sqlalchemy as sa

from signoff import AgentPipeline, AgentPreset, AgentPresetManager, Customer, CustomerManager, open_database
from signoff.errors import DatabaseOpenError
from signoff.toolkits.shop import install_shop, seed_shop, shop_preset, tables
from signoff.tools.definition import find_tool
from signoff.tools.ready_made import READY_MADE

TOOLS = [name for name, module in READY_MADE.items() if module.endswith(".shop")]


def items(**quantities):
    return [{"sku": f"DEMO-{sku}", "quantity": quantity} for sku, quantity in quantities.items()]


class Shop:
    """The sample shop, worked through the pipeline. signoff/evals/shop.toml lists what it holds."""

    def __init__(self, database):
        self.sample = seed_shop(database)
        self.pipeline = AgentPipeline(database)

    def ask(self, tool, **args):
        [approval] = self.pipeline.call("shop", tool, args).approvals
        return approval

    def approve(self, approval):
        self.pipeline.approvals.approve(approval.id, by="mei")
        return self.pipeline.resume(approval.thread_id)

    def approve_at_once(self, approvals):
        barrier = threading.Barrier(len(approvals))
        with ThreadPoolExecutor(len(approvals)) as pool:
            return list(pool.map(lambda approval: (barrier.wait(), self.approve(approval))[1], approvals))

    def do(self, tool, **args):
        result = self.pipeline.call("shop", tool, args)
        result = self.approve(result.approvals[0]) if result.approvals else result
        assert result.tool_result.ok, result.tool_result.error
        return json.loads(json.dumps(result.tool_result.content, default=str), parse_float=str)

    def refused(self, tool, **args):
        result = self.pipeline.call("shop", tool, args)
        assert (result.approvals, result.tool_result.ok) == ([], False)
        return result.tool_result.error

    def every(self, tool, **args):
        pages = [self.do(tool, **args)]
        while pages[-1]["next"]:
            pages.append(self.do(tool, **args, after=pages[-1]["next"]))
        assert max(len(page["items"]) for page in pages) <= 21
        return [item for page in pages for item in page["items"]]

    def sql(self, statement, rows=None):
        with self.pipeline.database.engine.begin() as connection:
            result = connection.execute(sa.text(statement) if isinstance(statement, str) else statement, rows)
            return [tuple(row) for row in result] if result.returns_rows else None

    def order(self, order_id):
        [row] = self.sql(sa.select(*tables.order.c["status", "paid", "refunded"]).filter_by(id=order_id))
        return tuple(map(str, row))

    def on_hand(self, sku):
        return self.sql(f"SELECT on_hand FROM shop_stock WHERE sku = 'DEMO-{sku}'")[0][0]

    def assert_books_balance(self):
        moved = "SELECT coalesce(sum(change), 0) FROM shop_stock_movement WHERE sku = shop_stock.sku"
        assert self.sql(f"SELECT sku FROM shop_stock WHERE on_hand <> ({moved})") == []
        for ledger, column in ((tables.payment, "paid"), (tables.refund, "refunded")):
            entries = self.sql(sa.select(ledger.c.order_id, ledger.c.amount))
            for order_id, total in self.sql(sa.select(*tables.order.c["id", column])):
                assert total == sum(amount for owner, amount in entries if owner == order_id)


@pytest.fixture
def shop(database):
    shop = Shop(database)
    yield shop
    shop.assert_books_balance()


@pytest.fixture
def sqlite_shop(sqlite_database):
    return Shop(sqlite_database)


def test_an_order_from_quote_to_return(shop):
    shop.do("add_product", sku="DEMO-NEW", name="茉莉花茶", price=0.1)
    shop.do("adjust_stock", sku="DEMO-NEW", change=5, reason="delivery")
    quote = shop.do("create_quote", cid=2, items=items(NEW=3))
    assert shop.on_hand("NEW") == 5
    shop.do("update_product", sku="DEMO-NEW", price=9)
    order_id = shop.do("accept_quote", quote_id=quote["id"])["id"]
    assert f"already order {order_id}" in shop.refused("accept_quote", quote_id=quote["id"])
    assert shop.on_hand("NEW") == 2
    for amount in (0.1, 0.2):
        shop.do("record_payment", order_id=order_id, amount=amount)
    assert shop.order(order_id) == ("paid", "0.30", "0.00")
    shop.do("ship_order", order_id=order_id, tracking="SF1")
    shop.do("return_items", order_id=order_id, items=items(NEW=2))
    assert "The customer has {'DEMO-NEW': 1}" in shop.refused("return_items", order_id=order_id, items=items(NEW=2))
    shop.do("refund_order", order_id=order_id, amount=0.2)
    assert (shop.order(order_id), shop.on_hand("NEW")) == (("shipped", "0.30", "0.20"), 4)
    shop.do("refund_order", order_id=order_id)
    assert shop.order(order_id) == ("refunded", "0.30", "0.30")


def test_cancelling_puts_goods_back_once(shop):
    shop.do("refund_order", order_id=2)
    assert shop.on_hand("LONGJING") == 38
    shop.do("cancel_order", order_id=2)
    assert "cancelled already" in shop.refused("cancel_order", order_id=2)
    assert shop.on_hand("LONGJING") == 40


def test_the_largest_order_is_exact(shop):
    shop.do("add_product", sku="DEMO-GOLD", name="Gold", price="999999999.99")
    shop.do("adjust_stock", sku="DEMO-GOLD", change=999_999, reason="found")
    order_id = shop.do("place_order", cid=1, items=items(GOLD=999_999))["id"]
    shop.do("record_payment", order_id=order_id, amount="999998999990000.01")
    assert shop.order(order_id) == ("paid", "999998999990000.01", "0.00")


def test_an_approver_reads_money_as_money(shop):
    changes = {change.table: change for change in shop.ask("refund_order", order_id=1, amount=20.5).changes}
    order = changes["shop_order"]
    assert [str(row["refunded"]) for row in (order.before, order.after)] == ["0.00", "20.50"]
    assert str(changes["shop_refund"].after["amount"]) == "20.50"
    assert shop.order(1) == ("paid", "129.00", "0.00")


def test_what_cannot_be_done_bothers_nobody_and_says_why(sqlite_shop):
    sqlite_shop.do("update_product", sku="DEMO-PUER", for_sale=False)
    for tool, args, advice in [
        ("get_order", {"order_id": 99}, "list_orders"),
        ("get_order", {"order_id": True}, "not true or false"),
        ("get_order", {"order_id": 2**63}, "order_id"),
        ("list_orders", {"cid": 99}, "search_customers"),
        ("list_orders", {"after": "page two"}, "`next`"),
        ("list_low_stock", {"after": "3"}, "`next`"),
        ("add_product", {"sku": "DEMO-CUP", "name": "Cup", "price": 1}, "update_product"),
        ("add_product", {"sku": "X", "name": "X", "price": 1.005}, "two decimal places"),
        ("add_product", {"sku": "X", "name": "X", "price": -1}, "price"),
        ("add_product", {"sku": "X", "name": "X", "price": "NaN"}, "price"),
        ("update_product", {"sku": "DEMO-CUP"}, "Nothing to change"),
        ("adjust_stock", {"sku": "DEMO-CUP", "change": -95, "reason": "lost"}, "Only 94"),
        ("adjust_stock", {"sku": "DEMO-CUP", "change": 0, "reason": "none"}, "changes nothing"),
        ("place_order", {"cid": 1, "items": items(CUP=1, EARLGREY=4)}, "Only 3 of 'DEMO-EARLGREY'"),
        ("place_order", {"cid": 1, "items": items(CUP=1) * 2}, "listed twice"),
        ("place_order", {"cid": 1, "items": items(CUP=-1)}, "quantity"),
        ("place_order", {"cid": 1, "items": [{"sku": "DEMO-CUP", "quantity": 1, "price": 0}]}, "price"),
        ("place_order", {"cid": 1, "items": items(MUG=1)}, "search_products"),
        ("place_order", {"cid": 1, "items": items(PUER=1)}, "no longer for sale"),
        ("accept_quote", {"quote_id": 2}, "expired"),
        ("add_order_note", {"order_id": 1, "note": " "}, "empty"),
        ("record_payment", {"order_id": 6, "amount": 92.01}, "only 92.00 left"),
        ("record_payment", {"order_id": 7, "amount": 1}, "no more payments"),
        ("ship_order", {"order_id": 6}, "fully paid"),
        ("cancel_order", {"order_id": 1}, "refund_order"),
        ("cancel_order", {"order_id": 4}, "return_items"),
        ("return_items", {"order_id": 1, "items": items(TEAPOT=1)}, "cancel_order"),
        ("refund_order", {"order_id": 3}, "nothing to refund"),
        ("refund_order", {"order_id": 5, "amount": 99.51}, "only 99.50 left"),
        ("refund_order", {"order_id": 1, "amount": 0}, "amount"),
    ]:
        assert advice in sqlite_shop.refused(tool, **args), (tool, args)
    assert sqlite_shop.on_hand("CUP") == 94


def test_money_goods_and_prices_are_approved_singly(sqlite_shop):
    tools = [find_tool(name) for name in TOOLS]
    assert len(tools) == 20
    assert {tool.approval for tool in tools if tool.effect == "read"} == {"auto"}
    assert [tool.name for tool in tools if tool.approval == "batch"] == ["add_product", "add_order_note"]
    assert sqlite_shop.ask("update_product", sku="DEMO-CUP", name="Cup").tier == "batch"
    assert sqlite_shop.ask("update_product", sku="DEMO-CUP", price=0).tier == "single"
    assert sqlite_shop.ask("create_quote", cid=1, items=items(CUP=1)).tier == "batch"
    assert sqlite_shop.ask("create_quote", cid=1, items=[{**items(CUP=1)[0], "price": 0}]).tier == "single"


def test_the_schemas_fit_a_small_model():
    assert len(json.dumps([find_tool(name).schema for name in TOOLS], separators=(",", ":"))) < 8_000


def test_the_database_holds_the_invariants_for_any_writer(shop):
    for statement in [
        "UPDATE shop_stock SET on_hand = -1",
        "UPDATE shop_stock SET on_hand = 'many'",
        "UPDATE shop_order SET refunded = '129.01' WHERE id = 1",
        "UPDATE shop_order SET refunded = '1000.00' WHERE id = 1",
        "UPDATE shop_order SET paid = '129.01' WHERE id = 1",
        "UPDATE shop_order SET refunded = '-0.50' WHERE id = 1",
        "UPDATE shop_order SET refunded = 'some' WHERE id = 1",
        "UPDATE shop_order SET status = 'lost'",
        "UPDATE shop_order_line SET returned = quantity + 1",
        "INSERT INTO shop_refund (order_id, amount) VALUES (1, '0.00')",
        "INSERT INTO shop_refund (order_id, amount) VALUES (99, '1.00')",
        "DELETE FROM shop_product",
    ]:
        with pytest.raises((sa.exc.IntegrityError, sa.exc.DataError)):
            shop.sql(statement)
    shop.sql("UPDATE shop_product SET price = '0.05'")


@pytest.mark.parametrize("amount", ["130", "129.5", "1.290", "1e2"])
def test_sqlite_takes_no_amount_that_would_be_counted_as_other_cents(sqlite_shop, amount):
    with pytest.raises(sa.exc.IntegrityError, match="refunded_is_an_amount"):
        sqlite_shop.sql(f"UPDATE shop_order SET refunded = '{amount}' WHERE id = 1")


def test_a_busy_shop_asks_nothing_twice(shop):
    waiting = [
        *(shop.ask("place_order", cid=cid, items=items(CUP=cid, TEAPOT=1)) for cid in (1, 1, 2)),
        shop.ask("accept_quote", quote_id=1),
        shop.ask("create_quote", cid=1, items=items(CUP=1)),
        shop.ask("create_quote", cid=2, items=items(CUP=2)),
        shop.ask("adjust_stock", sku="DEMO-CUP", change=10, reason="delivery"),
        shop.ask("add_product", sku="A", name="A", price=1),
        shop.ask("add_product", sku="B", name="B", price=1),
        shop.ask("update_product", sku="DEMO-CUP", description="Ivory"),
        shop.ask("return_items", order_id=5, items=items(CUP=1)),
        shop.ask("cancel_order", order_id=3),
        shop.ask("record_payment", order_id=6, amount=92),
        shop.ask("ship_order", order_id=2),
        shop.ask("refund_order", order_id=1),
        shop.ask("refund_order", order_id=4, amount=1),
    ]
    other = shop.do("place_order", cid=3, items=items(CUP=5, KETTLE=1))
    shop.do("record_payment", order_id=other["id"], amount=1)
    results = shop.approve_at_once(waiting)
    assert [(result.status, result.tool_result.error) for result in results] == [("completed", None)] * len(waiting)
    assert shop.on_hand("CUP") == 94 - 4 - 20 + 10 + 1 - 5


def test_a_new_price_is_asked_again(shop):
    waiting = shop.ask("place_order", cid=1, items=items(CUP=1))
    shop.do("update_product", sku="DEMO-CUP", price=199)
    assert [approval.kind for approval in shop.approve(waiting).approvals] == ["changed"]
    assert shop.on_hand("CUP") == 94


@pytest.mark.parametrize(
    ("tool", "order_id", "after"),
    [("refund_order", 1, ("paid", "129.00", "10.00")), ("record_payment", 3, ("unpaid", "10.00", "0.00"))],
)
def test_more_money_on_the_same_order_is_asked_again(shop, tool, order_id, after):
    results = shop.approve_at_once([shop.ask(tool, order_id=order_id, amount=10) for _ in range(4)])
    assert sorted([approval.kind for approval in result.approvals] for result in results) == [[], *[["changed"]] * 3]
    assert shop.order(order_id) == after


def test_racing_orders_never_oversell(shop):
    results = shop.approve_at_once([shop.ask("place_order", cid=1, items=items(EARLGREY=1)) for _ in range(8)])
    assert sorted(result.tool_result.ok for result in results) == [False] * 5 + [True] * 3
    assert shop.on_hand("EARLGREY") == 0


def race(code, database, *each):
    """Run the code in a process for each argument. They begin together, once all have made their imports."""
    head = (
        "import sys; from signoff import AgentPipeline; from signoff.toolkits.shop import *\n"
        "pipeline = AgentPipeline(sys.argv[1]); pipeline.runner; print(flush=True); input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, "-c", head + code, database, one], **pipes) for one in each]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    printed = [child.communicate()[0] for child in children]
    assert [child.returncode for child in children] == [0] * len(each)
    return printed


def test_racing_processes_make_one_shop_and_never_refund_more_than_was_paid(database):
    code = """
order_id = seed_shop(sys.argv[1]).order_id
for _ in range(3):
    result = pipeline.call("shop", "refund_order", {"order_id": 2, "amount": 50})
    while result.approvals:
        pipeline.approvals.approve(result.approvals[0].id, by=sys.argv[2])
        result = pipeline.resume(result.thread_id)
    print(order_id, result.tool_result.ok)
"""
    lines = "".join(race(code, database, "mei", "li", "sam")).splitlines()
    assert sorted(lines) == ["1 False"] * 3 + ["1 True"] * 6
    shop = Shop(database)
    assert shop.order(2) == ("paid", "336.00", "300.00")
    assert shop.sql("SELECT count(*) FROM customer") == [(6,)]
    shop.assert_books_balance()


def test_search_finds_chinese_and_english_words_and_follows_every_writer(shop):
    def found(text):
        return [item["sku"] for item in shop.every("search_products", text=text)]

    assert found("龙井") == found("绿茶") == found("demo-longjing") == ["DEMO-LONGJING"]
    assert found("GLASS teapot") == ["DEMO-TEAPOT"]
    assert found("红茶") == found("%") == found('" OR "') == []
    shop.do("update_product", sku="DEMO-LONGJING", name="祁门红茶")
    shop.sql("INSERT INTO shop_product (sku, name, price) VALUES ('SQL', '滇红茶', '1.00')")
    assert (found("龙井"), found("红茶")) == ([], ["DEMO-LONGJING", "SQL"])
    assert shop.do("adjust_stock", sku="SQL", change=2, reason="delivery")["on_hand"] == 2


def test_a_catalogue_that_is_loaded_again_is_still_found(sqlite_shop):
    load = "INSERT OR REPLACE INTO shop_product (sku, name, price) VALUES (:sku, '花茶', '1.00')"
    for _ in range(2):
        sqlite_shop.sql(load, [{"sku": f"F{n}"} for n in range(30)])
        assert len(sqlite_shop.every("search_products", text="花茶")) == 30


def test_every_list_pages_without_loss_or_repeat(shop):
    many, one = range(45), Decimal("1.00")
    skus = [f"TEA:{n:02}" for n in many] + ["TEA"]
    shop.sql(tables.product.insert(), [{"sku": sku, "name": "花茶", "price": one} for sku in skus])
    shop.sql(tables.stock.insert(), [{"sku": sku, "on_hand": 0} for sku in skus])
    shop.sql(tables.movement.insert(), [{"sku": "TEA", "change": change} for change in (1, -1) * 23])
    money = {"total": 45 * one, "paid": 45 * one, "refunded": 0 * one}
    shop.sql(tables.order.insert(), {"cid": 6, "status": "shipped", **money})
    shop.sql(tables.payment.insert(), [{"order_id": 8, "amount": one} for _ in many])
    shop.sql(tables.order.insert(), [{"cid": 6, "status": "cancelled", **money, "paid": 0 * one} for _ in many])
    shop.sql("INSERT INTO shop_quote (cid, total, expires_at) SELECT 6, total, created_at FROM shop_order")
    assert [item["sku"] for item in shop.every("search_products", text="花茶")] == skus
    assert [item["sku"] for item in shop.every("search_products", text="TEA")] == ["TEA", "DEMO-EARLGREY", *skus[:-1]]
    for tool, args, count in [
        ("search_products", {}, 54),
        ("list_low_stock", {}, 48),
        ("list_stock_movements", {"sku": "TEA"}, 46),
        ("list_orders", {}, 53),
        ("list_orders", {"cid": 6, "status": "cancelled"}, 45),
        ("list_quotes", {"cid": 6}, 53),
        ("list_payments", {"order_id": 8}, 45),
    ]:
        listed = shop.every(tool, **args)
        assert len(listed) == len({item.get("id") or item["sku"] for item in listed}) == count, tool


def test_merging_customers_moves_their_orders_and_quotes(shop):
    CustomerManager(shop.pipeline.database).merge_customers(1, 5)
    assert [order["id"] for order in shop.every("list_orders", cid=1)] == [5, 1]
    assert [quote["id"] for quote in shop.every("list_quotes", cid=1)] == [1]


def test_the_tables_exist_only_once_a_shop_tool_is_used(database):
    def shop_tables():
        return {name for name in sa.inspect(open_database(database).engine).get_table_names() if "shop_" in name}

    pipeline = AgentPipeline(database)
    pipeline.call(AgentPreset(apid="crm", prompt="", llm_level=1, tools=["search_customers"]), "search_customers", {})
    assert shop_tables() == set()
    assert pipeline.call(shop_preset(), "list_orders", {}).tool_result.content == {"items": [], "next": None}
    assert shop_tables() == tables.metadata.tables.keys() - {"customer"}


def test_someone_elses_tables_are_left_alone(database):
    engine = open_database(database).engine
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE shop_order (number TEXT)")
    with pytest.raises(DatabaseOpenError, match="did not make: shop_order"):
        install_shop(database)
    assert not sa.inspect(engine).has_table("shop_product")


def test_seeding_again_changes_nothing_until_its_order_is_refunded(shop):
    def rows():
        return [shop.sql(sa.select(table)) for table in tables.metadata.sorted_tables]

    before = rows()
    assert (seed_shop(shop.pipeline.database), rows()) == (shop.sample, before)
    shop.do("refund_order", order_id=shop.sample.order_id, amount=1)
    shop.do("adjust_stock", sku="DEMO-TEAPOT", change=-19, reason="sold out")
    again = seed_shop(shop.pipeline.database)
    assert again.order_id != shop.sample.order_id
    assert shop.order(again.order_id) == ("paid", "129.00", "0.00")


def test_seeding_leaves_a_real_shop_as_it_was(database):
    alice = CustomerManager(database).add_customer(Customer(name="Alice Carter"))
    AgentPresetManager(database).add_agent_preset(shop_preset(llm_level=3))
    install_shop(database)
    with open_database(database).engine.begin() as connection:
        connection.execute(tables.product.insert(), {"sku": "DEMO-TEAPOT", "name": "Ours", "price": Decimal(5)})
    shop = Shop(database)
    assert shop.sample.cid != alice.cid
    assert shop.every("list_orders", cid=alice.cid) == shop.every("list_stock_movements", sku="DEMO-TEAPOT") == []
    assert shop.order(shop.sample.order_id) == ("paid", "129.00", "0.00")
    assert AgentPresetManager(database).get_agent_preset("shop").llm_level == 3
