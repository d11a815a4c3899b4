def text_of(app):
    """What a Textual app has on screen now."""
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())
