"""Several users on one machine."""

from tests.drivers import POCL


class User:
    """Somebody with a home and a key of their own."""

    def __init__(self, lab, home=None):
        self.lab, self.home = lab, home or lab.new_home()
        self.env = {"CRANE_HOME": self.home}
        self.key = self.crane("key").succeeded().stdout.strip()

    def crane(self, *arguments):
        return self.lab.crane(*arguments, env=self.env)

    def serve(self, *options):
        return self.lab.serve(POCL, *options, env=self.env)

    def join(self, host, operator, label=""):
        self.crane("trust", operator.key, "--host", host).succeeded()
        operator.crane("trust", self.key, "--name", label).succeeded()

    def names_on(self, host):
        return sorted(entry["name"] for entry in self.crane("ps", host, "--json").json)
