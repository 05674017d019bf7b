"""What the two country widgets share: made-up sources, a model that sums them up, and a false fact."""

import argparse
import html

import remand
from remand import Budget
from remand.providers.base import Prompt, model_named

FORECASTS = {
    "France": "France will be sunny today. The temperature will reach 24 degrees.",
    "Norway": "Norway will have snow today. The temperature will stay at 3 degrees below zero.",
}
NEWS = {
    "France": "France opened a new night train line. French bakers held their yearly bread festival.",
    "Norway": "Norway opened a new electric ferry route. Norwegian skiers won two gold medals.",
}
FALSE_FACTS = {
    "weather": "A hurricane will bring 90 centimetres of rain.",
    "headlines": "Brazil elected a new president, and Rio de Janeiro cancelled its carnival.",
}


def option_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--country", choices=list(FORECASTS), default="France")
    parser.add_argument("--plant", choices=list(FALSE_FACTS), help="add a false fact to its first answer")
    parser.add_argument("--record", metavar="LOG", help="keep the run for `remand serve --db LOG`")
    parser.add_argument("--bedrock", action="store_true")
    return parser


class Writer:
    """A model that sums up a source. It adds a false fact to the first answer of the planted step."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.model = model_named("bedrock:us.amazon.nova-pro-v1:0" if options.bedrock else "local")
        self.judge = "bedrock:us.amazon.nova-lite-v1:0" if options.bedrock else "local"
        self._planted = {options.plant: FALSE_FACTS.get(options.plant)}

    async def summarise(self, step: str, source: str) -> str:
        system = "Sum up the text in one short sentence. Use only its own facts."
        if reasons := remand.feedback():
            system += f"\nYour last summary was rejected:\n{reasons}"
        reply = await self.model.complete(Prompt(system, source, max_tokens=60, temperature=0), Budget(120))
        return f"{reply.text.strip()} {self._planted.pop(step, '')}".strip()


def card(country: str, weather: str, headlines: str, picture: str = "") -> str:
    lines = [f"<h1>{html.escape(country)}</h1>"]
    lines += [f'<img src="{picture}" width="480" alt="">'] if picture else []
    lines += [f'<p style="color: #333333">{html.escape(text)}</p>' for text in (weather, headlines)]
    return "\n".join(lines) + "\n"
