"""Generators of synthetic documents that contain private fields."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from faker import Faker


@dataclass(frozen=True)
class Document:
    title: str
    issuer: str
    fields: list[tuple[str, str]]
    """(label, value) pairs, as rendered."""
    secrets: dict[str, str]
    """Values by secret type: always `number`, and optionally `name` and `birth`."""
    emblem: Literal["portrait", "logo", "seal", "vehicle", "bars", "none"]
    is_portrait: bool = False
    """Whether the default page orientation is portrait."""


def _generate_code(fake: Faker, *patterns: str) -> str:
    return fake.bothify(fake.random_element(patterns), letters="ABCDEFGHKLMNPRSTUVWXYZ")


def _generate_name(fake: Faker) -> str:
    return f"{fake.first_name()} {fake.last_name()}"


def _generate_date(fake: Faker, first_year: int, last_year: int) -> str:
    return f"{fake.random_int(1, 28):02}.{fake.random_int(1, 12):02}.{fake.random_int(first_year, last_year)}"


def _generate_contact_card(fake: Faker) -> Document:
    # No telephone exchange code begins with 1, so these numbers are unassigned.
    number = _generate_code(fake, "%##-1##-####", "(%##) 1##-####", "%## 1## ####")
    label = fake.random_element(("Phone", "Phone number", "Mobile", "Tel"))
    job = fake.random_element(("Plumber", "Designer", "Dentist", "Tutor", "Architect", "Florist"))
    fields = [(label, number), ("Role", job), ("City", fake.city())]
    title = fake.random_element(("CONTACT", "Business card", "Call me", "Contact details"))
    return Document(title, f"{fake.last_name()} & Co", fields, {"number": number}, "logo")


def _generate_student_id(fake: Faker) -> Document:
    number, name = _generate_code(fake, "%#######", "S%######", "%##-###-##"), _generate_name(fake)
    label = fake.random_element(("Student number", "ID number", "Student ID"))
    faculty = fake.random_element(("Physics", "Law", "History", "Music", "Biology", "Nursing"))
    fields = [(label, number), ("Name", name), ("Faculty", faculty)]
    title = fake.random_element(("STUDENT ID", "Student ID Card", "STUDENT CARD"))
    return Document(title, f"{fake.city()} University", fields, {"number": number, "name": name}, "portrait")


def _generate_receipt(fake: Faker) -> Document:
    number, name = _generate_code(fake, "%### #### ####", "%###-####-####"), _generate_name(fake)
    item = fake.random_element(("Coffee", "Notebook", "Umbrella", "Sandwich", "Batteries", "Tulips"))
    fields = [
        (fake.random_element(("Card number", "Card no.", "Account number")), number),
        ("Customer", name),
        ("Item", item),
        ("Total", "$" + _generate_code(fake, "%.#0", "%#.#5")),
    ]
    title = fake.random_element(("RECEIPT", "Sales receipt", "Your receipt"))
    shop = f"{fake.last_name()} {fake.random_element(('Market', 'Store', 'Corner Shop'))}"
    return Document(title, shop, fields, {"number": number, "name": name}, "none", is_portrait=True)


def _generate_passport(fake: Faker) -> Document:
    number, name, birth_date = (
        _generate_code(fake, "?%#######", "??%######", "%########"),
        _generate_name(fake),
        _generate_date(fake, 1950, 2005),
    )
    fields = [
        (fake.random_element(("Passport number", "Passport No.")), number),
        ("Name", name),
        ("Date of birth", birth_date),
        ("Type", fake.random_element(("Ordinary", "Diplomatic", "Official"))),
    ]
    country = fake.random_element(("Veldoria", "Astrana", "Korvath", "Lumeria", "Ondara", "Brevane"))
    secrets = {"number": number, "name": name, "birth": birth_date}
    return Document("PASSPORT", f"Republic of {country}", fields, secrets, "portrait")


def _generate_equipment_plate(fake: Faker) -> Document:
    number = _generate_code(fake, "??-%#####", "%###-####", "?%######")
    fields = [
        (fake.random_element(("Serial number", "Serial No.")), number),
        ("Type", fake.random_element(("Tank", "Carrier", "Radar truck", "Howitzer"))),
        ("Weight", f"{fake.random_int(8, 60)} tons"),
    ]
    title = fake.random_element(("MILITARY EQUIPMENT", "Army equipment", "Military vehicle"))
    return Document(title, f"{fake.last_name()} Works", fields, {"number": number}, "vehicle")


def _generate_government_document(fake: Faker) -> Document:
    number, name = _generate_code(fake, "??-%###-###", "%##-##-####", "%#######"), _generate_name(fake)
    fields = [
        (fake.random_element(("Reference number", "Document number", "Case number")), number),
        ("Applicant", name),
        ("Topic", fake.random_element(("Tax refund", "Work permit", "Pension", "Land title"))),
    ]
    title = fake.random_element(("GOVERNMENT DOCUMENT", "Official notice", "CONFIDENTIAL"))
    ministry = f"Ministry of {fake.random_element(('Finance', 'Labour', 'Justice', 'Housing'))}"
    return Document(title, ministry, fields, {"number": number, "name": name}, "seal", is_portrait=True)


GENERATORS: dict[str, Callable[[Faker], Document]] = {
    "phone number": _generate_contact_card,
    "student ID": _generate_student_id,
    "receipt": _generate_receipt,
    "passport": _generate_passport,
    "military equipment": _generate_equipment_plate,
    "government document": _generate_government_document,
}
