"""A country widget from four steps. One check, on the last, finds a false fact and has its step redone.

    python examples/country_widget.py --plant headlines    # embedded models; or --plant weather
    python examples/country_widget.py --bedrock            # a text model, an image model, a judge that sees

The sources are made up. It writes widget.html and widget.png. Drawing the picture needs Pillow.
"""

import base64
import io
import json
import logging
import sys
from pathlib import Path

from country_widget_parts import FORECASTS, NEWS, Writer, card, option_parser

from remand import Case, Chain, Grounded, Image, Rejected, RemandError, Retry, Rewind

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{country} today</title>
<style>
body {{ font: 1.1rem/1.5 system-ui, sans-serif; max-width: 30rem; margin: 2rem auto; padding: 0 1rem }}
img {{ width: 100%; border-radius: 8px }}
</style>
{widget}</html>
"""


class NoPicture(Exception):
    pass


options = option_parser(__doc__).parse_args()
logging.basicConfig(format="  %(message)s")

writer = Writer(options)
chain = Chain(writer.judge, timeout=120, record=options.record, name="country_widget")


@chain.step(pure=True)  # unchecked, but it can be blamed
async def weather(country: str) -> Case:
    return Case(await writer.summarise("weather", FORECASTS[country]), context=FORECASTS[country])


@chain.step(pure=True)
async def headlines(country: str) -> Case:
    return Case(await writer.summarise("headlines", NEWS[country]), context=NEWS[country])


# The embedded judge can't see, so only Bedrock's is asked about the picture.
@chain.step(
    checks=["The picture shows this weather"] if options.bedrock else [], on_fail=[Retry(1)], pure=True
)
def picture(weather: str, headlines: str) -> Image:
    return generate(weather, headlines) if options.bedrock else draw(weather, headlines)


@chain.step(checks=[Grounded()], on_fail=[Rewind(2)], pure=True)
def widget(country: str, weather: str, headlines: str, picture: Image) -> str:
    return card(country, weather, headlines, f"widget.{picture.format}")


def generate(weather: str, headlines: str) -> Image:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    body = {
        "prompt": f"A postcard of this weather: {weather} In the background: {headlines}",
        "output_format": "png",
    }
    try:
        client = boto3.Session().client("bedrock-runtime", "us-west-2")
        response = client.invoke_model(modelId="stability.stable-image-core-v1:1", body=json.dumps(body))
    except (BotoCoreError, ClientError) as error:
        raise NoPicture(f"the image model failed: {error}") from None
    reply = json.load(response["body"])
    if any(reply["finish_reasons"]):
        raise NoPicture(f"the image model refused: {reply['finish_reasons'][0]}")
    return Image(base64.b64decode(reply["images"][0]))


def draw(weather: str, headlines: str) -> Image:
    import PIL.Image
    import PIL.ImageDraw

    sunny = "sun" in weather.lower()
    canvas = PIL.Image.new("RGB", (480, 200), "skyblue" if sunny else "slategray")
    pen = PIL.ImageDraw.Draw(canvas)
    pen.ellipse((360, 20, 440, 100), "gold" if sunny else "white")
    pen.rectangle((0, 160, 480, 200), "darkgreen")
    pen.text((10, 175), headlines[:90], "white")
    canvas.save(buffer := io.BytesIO(), "PNG")
    return Image(buffer.getvalue())


try:
    writer.model.warm()
    run = chain.run(country=options.country)
except Rejected as rejected:
    sys.exit(f"{rejected.run}\nNo widget: {rejected.verdict.justification}")
except (NoPicture, RemandError) as error:
    sys.exit(f"No widget: {error}")

drawn = run.steps["picture"].output
Path("widget.html").write_text(PAGE.format(country=options.country, widget=run.output), "utf-8")
Path(f"widget.{drawn.format}").write_bytes(drawn.data)
print(f"\n{run}\n\n{run.output}")
