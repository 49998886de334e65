"""Writes PDF and TIFF files whose pages are the sample receipts."""

import struct
import zlib

from support import run_tool


def read_pixels(path):
    """Returns the width, the height and the RGB bytes."""
    data = path.read_bytes()
    if data.startswith(b"\x89PNG"):
        width, height = struct.unpack_from(">II", data, 16)
    else:
        height, width = struct.unpack_from(">HH", data, data.index(b"\xff\xc0") + 5)
    return width, height, run_tool("probe", "image", path).stdout


def make_pdf_stream(dictionary, data):
    return b"<< %s /Length %d >>\nstream\n%s\nendstream" % (dictionary, len(data), data)


def make_pdf(paths, *, is_rotated=False, damaged_page=None, trailer=b"", text_layer=b""):
    """Each page has a CropBox around its image, at 200 pixels to the inch. A rotated one is stored sideways.

    `text_layer` is an invisible line of ASCII on each page.
    """
    objects = [b"<< /Type /Catalog /Pages 2 0 R >>", b""]
    page_references = []
    for number, path in enumerate(paths, 1):
        width, height, pixels = read_pixels(path)
        data = zlib.compress(pixels)
        if number == damaged_page:
            data = data[: len(data) // 2]
        image = b"/Subtype /Image /Width %d /Height %d /ColorSpace /DeviceRGB /BitsPerComponent 8" % (width, height)
        objects.append(make_pdf_stream(image + b" /Filter /FlateDecode", data))
        x, y = width * 0.36, height * 0.36
        matrix = (0, x, -y, 0, y, 0) if is_rotated else (x, 0, 0, y, 0, 0)
        text = b"BT /Font 2 Tf 3 Tr 5 5 Td <%s> Tj ET " % text_layer.hex().encode() if text_layer else b""
        objects.append(make_pdf_stream(b"", text + b"%f %f %f %f %f %f cm /Image Do" % matrix))
        box = b"/CropBox [0 0 %f %f] /Rotate %d" % ((y, x, 90) if is_rotated else (x, y, 0))
        font = b"/Font << /Font << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
        resources = b"/Resources << /XObject << /Image %d 0 R >> %s >>" % (len(objects) - 1, font)
        contents = b"%s /Contents %d 0 R" % (resources, len(objects))
        objects.append(b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 900] %s %s >>" % (box, contents))
        page_references.append(b"%d 0 R" % len(objects))
    objects[1] = b"<< /Type /Pages /Count %d /Kids [%s] >>" % (len(paths), b" ".join(page_references))

    file, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    ending = b"trailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n%d\n%%%%EOF\n" % (
        len(objects) + 1,
        trailer,
        len(file),
    )
    return file + table + ending


def make_tiff(pages):
    """Each page is a width, a height, RGB bytes, and a dictionary of further tags. A tuple is a rational."""
    file = bytearray(b"II*\0\0\0\0\0")
    link_offset = 4
    for width, height, pixels, extra_tags in pages:
        tags = {256: width, 257: height, 258: 8, 262: 2, 273: len(file), 277: 3, 278: height, 279: len(pixels)}
        file += pixels + bytes(len(pixels) % 2)
        entries = b""
        for tag, value in sorted({**tags, **extra_tags}.items()):
            if isinstance(value, tuple):
                entries += struct.pack("<HHII", tag, 5, 1, len(file))
                file += struct.pack("<II", *value)
            else:
                entries += struct.pack("<HHII", tag, 4, 1, value)
        struct.pack_into("<I", file, link_offset, len(file))
        file += struct.pack("<H", len(entries) // 12) + entries + bytes(4)
        link_offset = len(file) - 4
    return bytes(file)
