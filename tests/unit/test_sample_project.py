import runpy

from fleet.local import sample_project_path
from fleet.local.site import page_paths


def test_a_site_is_a_host_and_port_without_www():
    site_of = runpy.run_path(sample_project_path() / "sample" / "sites.py")["site_of"]

    assert site_of("https://WWW.shop.test:443/a") == site_of("http://shop.test") == "shop.test"
    assert site_of("http://shop.test:8080") == "shop.test:8080"
    assert site_of("http://blog.shop.test") == "blog.shop.test"
    assert site_of("ftp://shop.test") is None


def test_the_sample_project_and_the_shop_are_there():
    assert (sample_project_path() / "sample" / "settings.py").is_file()
    assert len(set(page_paths())) == 299
