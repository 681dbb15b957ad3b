"""The contrast of a page's text, as WCAG 2 defines it."""

AA = 4.5
# A canvas blends each element's backgrounds and text, whatever form their colours are in.
_COLOURS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const paint = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    return [...canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  };
  const behind = (element) => {
    if (element.parentElement) behind(element.parentElement);
    return paint(getComputedStyle(element).backgroundColor);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  return [...document.body.querySelectorAll("*")].filter(hasText).map((element) => {
    const {color, fill} = getComputedStyle(element);
    return [element.textContent, behind(element), paint(element.ownerSVGElement ? fill : color)];
  });
}"""


def faint_text(page):
    ratios = {}
    for text, *colours in page.evaluate(_COLOURS):
        darker, lighter = sorted(map(_luminance, colours))
        ratios[(lighter + 0.05) / (darker + 0.05)] = text
    assert ratios
    return [(text, round(ratio, 2)) for ratio, text in ratios.items() if ratio < AA]


def _luminance(colour):
    shares = (channel / 255 for channel in colour)
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
