"""A scrolling list that draws only the visible lines, so that a long list is as fast as a short one."""

from typing import ClassVar

from rich.style import Style
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from perdure.cli.watch.pages import Page

_CHOSEN = Style(bgcolor="grey27", bold=True)


class Rows(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "turn_page(-1)", show=False),
        Binding("pagedown,space", "turn_page(1)", show=False),
        Binding("home", "move(-1_000_000_000)", show=False),
        Binding("end", "move(1_000_000_000)", show=False),
    ]

    def __init__(self, page: Page) -> None:
        super().__init__()
        self.page = page

    def show(self, page: Page) -> None:
        is_new, self.page = page is not self.page, page
        was_at_end = 0 < self.max_scroll_y <= self.scroll_y
        self.virtual_size = Size(0, page.count(self.scrollable_content_region.width))
        page.cursor = max(min(page.cursor, self.virtual_size.height - 1), 0)
        if is_new:
            self.scroll_to(y=max(page.cursor - self.size.height // 2, 0), animate=False, force=True)
        elif was_at_end and not page.has_cursor:
            self.scroll_end(animate=False)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index, width = y + self.scroll_offset.y, self.scrollable_content_region.width
        if index >= self.page.count(width):
            return Strip.blank(width, self.rich_style)
        is_chosen = self.page.has_cursor and index == self.page.cursor
        style = self.rich_style + _CHOSEN if is_chosen else self.rich_style
        line = Strip(self.page.row(index, width).render(self.app.console))
        return line.apply_style(style).crop_extend(0, width, style)

    def action_move(self, by: int) -> None:
        if self.page.has_cursor:
            self.page.cursor = max(min(self.page.cursor + by, self.virtual_size.height - 1), 0)
            self.scroll_to_region(Region(0, self.page.cursor, 1, 1), animate=False)
            self.refresh()
        else:
            self.scroll_relative(y=by, animate=False)

    def action_turn_page(self, by: int) -> None:
        self.action_move(by * max(self.size.height - 1, 1))

    def on_click(self, click: Click) -> None:
        if self.page.has_cursor:
            self.action_move(click.y + self.scroll_offset.y - self.page.cursor)
