"""The text on which a model is checked when the user gives none."""

from tolka.text.languages import base_language

_SAMPLES = {
    "en": """Good morning, how are you?
A woman in a red coat is walking her dog along the river.
The train to the airport leaves from platform 4 at half past nine.
Two children are playing football in the street.
Please save your changes before you close the window.
The government announced on Tuesday that taxes would not rise next year.
I would have called you, but my phone had run out of power.
Take one tablet twice a day with a glass of water.
The old man sits on a bench and reads the newspaper.
Prices fell by 12 percent after the company lost its largest customer.
Where can I buy a ticket for tonight's concert?
If the parcel has not arrived by Friday, we will refund the full amount.
Scientists have found traces of water in rocks that are billions of years old.
"Nobody told me about the meeting," she said.
The small cat sees a bird in the garden.
Either party may end this contract by giving three months' notice in writing.
Thank you!
Heavy rain closed several roads in the north of the country, and many schools stayed shut.
Cut the onions, fry them in butter and add a little salt.
A group of people is waiting in front of a tall building.""",
    "de": """Guten Morgen, wie geht es dir?
Eine Frau im roten Mantel geht mit ihrem Hund am Fluss spazieren.
Der Zug zum Flughafen fährt um halb zehn von Gleis 4 ab.
Bitte speichern Sie Ihre Änderungen, bevor Sie das Fenster schließen.
Die Regierung kündigte am Dienstag an, dass die Steuern nächstes Jahr nicht steigen.
Ich hätte dich angerufen, aber mein Akku war leer.""",
    "es": """Buenos días, ¿cómo estás?
Una mujer con un abrigo rojo pasea a su perro junto al río.
El tren al aeropuerto sale del andén 4 a las nueve y media.
Guarde los cambios antes de cerrar la ventana.
El Gobierno anunció el martes que los impuestos no subirán el próximo año.
Te habría llamado, pero me quedé sin batería.""",
    "fr": """Bonjour, comment vas-tu ?
Une femme en manteau rouge promène son chien au bord de la rivière.
Le train pour l'aéroport part du quai 4 à neuf heures et demie.
Veuillez enregistrer vos modifications avant de fermer la fenêtre.
Le gouvernement a annoncé mardi que les impôts n'augmenteraient pas l'an prochain.
Je t'aurais appelé, mais je n'avais plus de batterie.""",
    "ru": """Доброе утро, как дела?
Женщина в красном пальто гуляет с собакой у реки.
Поезд в аэропорт отправляется с платформы 4 в половине десятого.
Сохраните изменения, прежде чем закрыть окно.
Во вторник правительство объявило, что налоги в следующем году не вырастут.
Я бы тебе позвонил, но у меня разрядился телефон.""",
    "zh": """早上好，你好吗？
一位穿红色外套的女士正在河边遛狗。
去机场的火车九点半从4号站台出发。
关闭窗口之前，请保存您的更改。
政府周二宣布，明年不会加税。
我本来想给你打电话，但是手机没电了。""",
}


def sample_text(language: str | None) -> list[str]:
    """In English for a language that has none of its own."""
    return _SAMPLES.get(base_language(language or "en"), _SAMPLES["en"]).splitlines()
