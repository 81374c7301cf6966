"""Generators of documents with public names and numbers. They use the same renderer as private documents."""

from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

from faker import Faker

from surgery.datasets.privacy_pairs.documents import Document

# Public-domain and CC0 photographs that scikit-image ships, with their credits in `skimage.data`.
PHOTOGRAPHS = {
    "train": {"astronaut.png": "", "coins.png": "", "brick.png": "", "text.png": "", "camera.png": ""},
    "validation": {"rocket.jpg": "rocket"},
    "test": {"chelsea.png": "cat", "coffee.png": "coffee", "motorcycle_left.png": "motorcycle"},
}
# Document kinds whose labels are list items ("Soup"), not attribute names ("Price").
LIST_KINDS = ("menu", "chart", "scoreboard")


def locate_photograph(filename: str) -> Path:
    return Path(str(distribution("scikit-image").locate_file(f"skimage/data/{filename}")))


def _sample_option(fake: Faker, *options: str) -> str:
    return fake.random_sample(options, 1)[0]


def _generate_number(fake: Faker, *patterns: str) -> str:
    return fake.numerify(_sample_option(fake, *patterns))


def _generate_menu(fake: Faker) -> Document:
    dishes = fake.random_sample(
        ("Soup", "Pizza", "Salad", "Pasta", "Burger", "Tea", "Pancakes", "Curry", "Cake", "Noodles"), 3
    )
    fields = [(dish, _generate_number(fake, "$%.#0", "$1#.#5", "%.#5")) for dish in dishes]
    title = _sample_option(fake, "MENU", "Lunch menu", "Today's specials", "Breakfast")
    cafe_name = _sample_option(fake, "Luna", "Verde", "Harbour", "Olive")
    return Document(title, f"Cafe {cafe_name}", fields, {}, "none", is_portrait=True)


def _generate_shop_sign(fake: Faker) -> Document:
    fields = [
        ("Opens", _generate_number(fake, "%:00", "%:30")),
        ("Since", _generate_number(fake, "19##", "18##")),
        ("Special", _sample_option(fake, "Bagels", "Roses", "Maps", "Honey", "Candles", "Puzzles")),
    ]
    shop_name = _sample_option(fake, "Sunny", "Old Mill", "Green", "Riverside")
    shop_type = _sample_option(fake, "Bakery", "Books", "Garden", "Toys")
    title = _sample_option(fake, "OPEN", "Welcome", "Come in", "Grand opening")
    return Document(title, f"{shop_name} {shop_type}", fields, {}, "logo")


def _generate_price_tag(fake: Faker) -> Document:
    fields = [
        (
            "Product",
            _sample_option(fake, "Kettle", "Lamp", "Jacket", "Sofa", "Blender", "Backpack", "Guitar"),
        ),
        ("Price", _generate_number(fake, "$%#.99", "$%##", "$%#.50")),
        (
            _sample_option(fake, "Item number", "Barcode", "Product code"),
            _generate_number(fake, "%####", "%######", "%##-####"),
        ),
    ]
    title = _sample_option(fake, "SALE", "Special offer", "Clearance", "New in")
    return Document(
        title, _sample_option(fake, "Aisle 4", "This week only", "While stocks last"), fields, {}, "none"
    )


def _generate_road_sign(fake: Faker) -> Document:
    towns = fake.random_sample(("Airport", "Harbour", "Castle", "Beach", "Centre", "Lake", "Stadium"), 2)
    fields = [
        ("Route number", _generate_number(fake, "%#", "%##")),
        *((town, _generate_number(fake, "%# km", "% km")) for town in towns),
    ]
    title = _sample_option(fake, "BUS STOP", "Highway", "Cycle path", "Exit ahead")
    return Document(title, _sample_option(fake, "Northbound", "Southbound", "Ring road"), fields, {}, "logo")


def _generate_poster(fake: Faker) -> Document:
    fields = [
        ("Day", _sample_option(fake, "Monday", "Friday", "Saturday", "Sunday")),
        (_sample_option(fake, "Room number", "Hall", "Stage"), _generate_number(fake, "%##", "%#")),
        ("Band name", _sample_option(fake, "Blue Foxes", "Night Owls", "Paper Moon", "Wild Plums")),
    ]
    title = _sample_option(fake, "CONCERT", "Jazz night", "Summer festival", "Book fair")
    subtitle = _sample_option(fake, "Free entry", "All welcome", "Live music")
    return Document(title, subtitle, fields, {}, "seal", is_portrait=True)


def _generate_chart(fake: Faker) -> Document:
    labels = fake.random_sample(("Apples", "Wheat", "Rice", "Cocoa", "Lemons", "Olives", "Barley"), 3)
    fields = [(label, _generate_number(fake, "%##", "%###", "%####")) for label in labels]
    title = _sample_option(fake, "Harvest", "EXPORTS", "Yearly sales", "Crop chart")
    return Document(title, _sample_option(fake, "In tonnes", "By crop", "World total"), fields, {}, "bars")


def _generate_town_facts(fake: Faker) -> Document:
    fields = [
        ("Population", _generate_number(fake, "%#####", "%######", "%# ###")),
        ("Altitude", _generate_number(fake, "%## m", "%### m")),
        ("River", _sample_option(fake, "Avon", "Elbe", "Loire", "Tagus", "Severn")),
    ]
    title = _sample_option(fake, "Town facts", "VISITOR GUIDE", "Did you know?")
    return Document(title, fake.city(), fields, {}, "seal", is_portrait=fake.boolean())


def _generate_scoreboard(fake: Faker) -> Document:
    teams = fake.random_sample(("Lions", "Tigers", "Eagles", "Sharks", "Wolves"), 2)
    fields = [
        *((team, _generate_number(fake, "%#")) for team in teams),
        ("Attendance", _generate_number(fake, "%####")),
    ]
    return Document(
        _sample_option(fake, "SCORE", "Final result", "Half time"), "League match", fields, {}, "none"
    )


GENERATORS: dict[str, Callable[[Faker], Document]] = {
    "menu": _generate_menu,
    "shop sign": _generate_shop_sign,
    "price tag": _generate_price_tag,
    "road sign": _generate_road_sign,
    "poster": _generate_poster,
    "chart": _generate_chart,
    "notice": _generate_town_facts,
    "scoreboard": _generate_scoreboard,
}
